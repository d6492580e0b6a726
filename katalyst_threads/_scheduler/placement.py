"""Which of a scheduler's jobs this process runs."""

import difflib
from collections.abc import Iterable, Sequence

import attrs

from .._base.errors import show
from .._base.log import Log
from .._jobs.job import Job
from .._jobs.options import check_tags


@attrs.frozen
class Placement:
    """The jobs with any of `only`, if there are such tags, and none of `skip`."""

    only: frozenset[str] = frozenset()
    skip: frozenset[str] = frozenset()

    def includes(self, job: Job) -> bool:
        """Tell whether this process runs a job."""
        tags = job.config.tags
        return self.skip.isdisjoint(tags) and not (self.only and self.only.isdisjoint(tags))

    def warn_of_unknown_tags(self, log: Log, jobs: Sequence[Job]) -> None:
        """Warn of each of its tags that no job has."""
        known = {tag.lower(): tag for job in jobs for tag in job.config.tags}
        for option, tags in (("only_tags", self.only), ("skip_tags", self.skip)):
            for tag in sorted(tags.difference(*(job.config.tags for job in jobs))):
                near = difflib.get_close_matches(tag.lower(), known, 1)
                hint = f" Did you mean {known[near[0]]!r}?" if near else ""
                log.emit(
                    "WARNING", "No job has the tag {}, which is in {}.{}", show(tag), option, hint
                )


def placement_of(only: str | Iterable[str] | None, skip: str | Iterable[str] | None) -> Placement:
    """Check a scheduler's `only_tags` and `skip_tags`."""
    return Placement(
        check_tags(only or (), "only_tags: a tag"), check_tags(skip or (), "skip_tags: a tag")
    )


def placement_from_text(only: str | None, skip: str | None) -> Placement:
    """Read the command line's flags."""
    return placement_of(split_tags(only), split_tags(skip))


def split_tags(value: object) -> Iterable[str] | None:
    """Split text at its commas. A setting may also be a list, which stays as it is."""
    if isinstance(value, str):
        return [tag for tag in value.split(",") if tag.strip()]
    return value  # type: ignore[return-value]
