"""A run's progress, as a bar with its numbers and its message."""

from .._jobs.reports import Progress
from ._html import Html, shortened, tag

_LONGEST_MESSAGE = 160


def progress_bar(progress: Progress) -> Html:
    """Render it. Without a total, the bar only shows that something is going on."""
    done, total = progress.done, progress.total
    amounts = " of ".join(f"{round(each, 2):,}" for each in (done, total) if each is not None)
    bar = tag("progress", value=str(done), max=str(total)) if total else tag("progress")
    message = progress.message and shortened(progress.message, _LONGEST_MESSAGE)
    return tag("span.progress", bar, tag("span", amounts), message and tag("small", message))
