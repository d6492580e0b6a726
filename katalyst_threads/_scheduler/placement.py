"""Whether this process runs a scheduler's jobs, and which: its host and its tags."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from .._base.errors import did_you_mean, show
from .._base.log import Log
from .._jobs.job import Job
from .._jobs.options import check_tags


class Host(NamedTuple):
    """The web app or test around a scheduler. The defaults are those of a plain `Scheduler`."""

    is_web_app: bool = False
    """Whether the host is a web app. If it is not running here, it is assumed to run elsewhere."""
    is_switched_off: bool = False
    is_loading: Callable[[], bool] = lambda: False
    """Tells whether the app is still being imported, so a command's flags are not yet applied."""
    is_under_test: Callable[[], bool] = lambda: False
    """Tells whether a test is running. If so, the scheduler uses no store until it is started."""
    why_it_will_not_start: Callable[[], str | None] = lambda: None
    """Says why the host will not start the scheduler in this process, if that is certain."""
    is_master: Callable[[], bool] = lambda: False
    """Whether this process forks the workers, which inherit the calls that it has in memory."""
    is_eager: Callable[[], bool] = lambda: False
    """Tells whether a call that is due now runs on the thread that schedules it."""
    is_recording: bool = False
    """Whether an `atomic()` block that has ended counts as committed, even in a `TestCase`."""


class Placement(NamedTuple):
    """The filter that decides, by their tags, which jobs run in this process.

    A job must have none of the tags in `skip` and, unless `only` is empty, one of those in `only`.
    """

    only: frozenset[str] = frozenset()
    skip: frozenset[str] = frozenset()

    def includes(self, job: Job) -> bool:
        """Tell whether this process runs a job."""
        tags = job.config.tags
        return self.skip.isdisjoint(tags) and not (self.only and self.only.isdisjoint(tags))

    def warn_of_unknown_tags(self, log: Log, jobs: Sequence[Job]) -> None:
        """Warn of each of its tags that no job has."""
        known = [tag for job in jobs for tag in job.config.tags]
        for option, tags in (("only_tags", self.only), ("skip_tags", self.skip)):
            for tag in sorted(tags.difference(known)):
                warning = f"No job has the tag {show(tag)}, which is in {option}."
                log.emit("WARNING", "{}", f"{warning} {did_you_mean(tag, known) or ''}".rstrip())


def placement_of(only: str | Iterable[str] | None, skip: str | Iterable[str] | None) -> Placement:
    """Check a scheduler's `only_tags` and `skip_tags`."""
    return Placement(
        check_tags(only or (), "only_tags: a tag"), check_tags(skip or (), "skip_tags: a tag")
    )


def placement_from_text(only: str | None, skip: str | None) -> Placement:
    """Make a placement from the command line's comma-separated tags."""
    return placement_of(split_tags(only), split_tags(skip))


def split_tags(value: object) -> Iterable[str] | None:
    """Split text at its commas. A setting may also be a list, which stays as it is."""
    if isinstance(value, str):
        return [tag for tag in value.split(",") if tag.strip()]
    return value  # type: ignore[return-value]
