"""The manual's examples run, its excerpts match the examples' files, and its links lead somewhere."""

import re
import shlex
from urllib.request import urlopen

import pytest

from katalyst_threads._cli import main
from support import ROOT, needs
from support.processes import free_port, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXCERPT = re.compile(r"# (docs/examples/\S+)\n(.*)", re.S)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.S | re.M)


def pages_with(test):
    return pytest.mark.parametrize(
        "page",
        [page for page in PAGES if test(page)],
        ids=lambda page: page.relative_to(ROOT).as_posix(),
    )


def program(page):
    return "\n\n".join(
        block for block in blocks(page, "python") if not block.startswith(("# docs/", "# In "))
    )


@pages_with(program)
def test_a_pages_code_runs_from_top_to_bottom(page, spawn, tmp_path):
    for module in {
        "flask",
        "opentelemetry",
        "prometheus_client",
        "psycopg",
        "sqlalchemy",
        "structlog",
        "svcs",
    } & set(re.findall(r"\w+", program(page))):
        needs(module)
    if "katalyst_threads.sentry" in program(page):
        needs("sentry_sdk")
    write(tmp_path / "test_page.py", program(page) + "\n\ndef test_it_was_imported(): pass\n")
    assert " passed" in spawn("-m", "pytest", "test_page.py").finish(timeout=90)


@pages_with(lambda page: any(map(EXCERPT.match, blocks(page, "python"))))
def test_excerpts_match_their_files(page):
    for excerpt in filter(None, map(EXCERPT.match, blocks(page, "python"))):
        source = {line.strip() for line in (ROOT / excerpt[1]).read_text("utf-8").splitlines()}
        assert {line.strip() for line in excerpt[2].splitlines()} - {"", "..."} <= source


@pages_with(lambda page: blocks(page, "console"))
def test_commands_print_what_is_shown(page, capsys):
    for block in blocks(page, "console"):
        command, output = block.split("\n", 1)
        main(shlex.split(command.removeprefix("$ katalyst-threads")))
        assert capsys.readouterr().out == output


def test_the_readmes_example_runs_shows_its_page_and_stops(spawn, tmp_path):
    port = str(free_port())
    example = blocks(ROOT / "README.md", "python")[0].replace("8000", port)
    process = spawn(write(tmp_path / "jobs.py", example))
    process.expect("Reminding user 7")
    with urlopen(f"http://127.0.0.1:{port}") as page:
        assert "nightly" in page.read().decode()
    assert "Scheduler stopped" in process.terminate()


@pages_with(bool)
def test_links_lead_somewhere(page):
    for path, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((.*?)\)", page.read_text("utf-8"))
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
            ], f"{path}#{anchor}"


def test_every_page_is_listed_in_the_readme_or_the_references_index():
    listed = {
        (index.parent / path).resolve()
        for index in (ROOT / "README.md", ROOT / "docs/reference/README.md")
        for path in re.findall(r"\]\(([^)#]+)", index.read_text("utf-8"))
    }
    assert {page.resolve() for page in PAGES} <= listed
