"""A module in no installed app."""

from pathlib import Path

from shop import package
from shop.context import tenant  # noqa: F401

Path("imported").touch()


@package.task
def work():
    return "outside"
