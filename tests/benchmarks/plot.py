"""The picture on the performance page."""

from matplotlib.figure import Figure

PANELS = [
    ("load", "median lateness, µs", "", "Wake-up lateness, median (µs)"),
    ("load", "CPU per run, µs", "", "CPU per run (µs)"),
    ("cron", "mean, µs", ", zoneinfo", "Next cron time, zoneinfo (µs)"),
    ("scale", "KiB per job", ", 10,000 jobs", "Memory per idle job (KiB)"),
]


def plot(results, path):
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.15, h_pad=0.1)
    for axes, (measure, column, suffix, title) in zip(
        figure.subplots(2, 2).flat, PANELS, strict=True
    ):
        rows = {
            name.removesuffix(suffix): row[column]
            for name, row in results[measure].items()
            if name.endswith(suffix)
        }
        colours = ["#1d5fd0" if name == "katalyst-threads" else "#b4bcc9" for name in rows]
        bars = axes.barh(list(rows), list(rows.values()), color=colours, height=0.62)
        axes.bar_label(bars, fmt="%.3g", padding=4)
        axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
        axes.invert_yaxis()
        axes.margins(x=0.12)
        axes.set_xticks([])
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel("Shorter is better", fontsize=9, color="#5a6475")
    figure.savefig(path, dpi=130)
