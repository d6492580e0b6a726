"""Finding the scheduler or application that a TARGET names."""

import importlib
import importlib.util
import operator
import sys
from pathlib import Path
from types import ModuleType

from .._base.errors import SchedulerConfigurationError, show
from .._scheduler.scheduler import IMPORTING_TARGET, Scheduler
from .._services.application import Application, scheduler_of


def load(target: str) -> Scheduler | Application:
    """Import `module[:attribute]` or `file.py[:attribute]`, starting no job."""
    source, colon, attribute = (part.strip() for part in target.rpartition(":"))
    if not colon or attribute.endswith(".py"):  # A Windows path has a colon of its own.
        source, attribute = target.strip(), ""
    token = IMPORTING_TARGET.set(True)
    try:
        module = _import_file(Path(source)) if source.endswith(".py") else _import_module(source)
    finally:
        IMPORTING_TARGET.reset(token)
    candidates = _candidates(module)
    if attribute:
        try:
            found = operator.attrgetter(attribute)(module)
        except AttributeError:
            problem = f"{source} has no attribute {show(attribute)}."
        else:
            if isinstance(found, Scheduler | Application):
                return found
            problem = f"{target} is a {type(found).__name__}, not a Scheduler or an Application."
            if type(found).__name__ in ("Flask", "FlaskScheduler"):
                raise SchedulerConfigurationError(f"{problem} Use the `flask scheduler` commands.")
    elif len(candidates) == 1:
        return candidates.popitem()[1]
    else:
        problem = f"{source} holds {'several schedulers' if candidates else 'no scheduler'}."
    choices = " or ".join(f"{source}:{name}" for name in candidates)
    remedy = (
        f"Write {choices}." if choices else "Make a Scheduler or an Application at its top level."
    )
    raise SchedulerConfigurationError(f"{problem} {remedy}")


def _import_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(path.stem, path.absolute())
    if not (path.is_file() and spec and spec.loader):
        raise SchedulerConfigurationError(f"There is no file {show(str(path))} in {Path.cwd()}.")
    sys.path.insert(0, str(path.absolute().parent))
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)  # So that its functions can be pickled.
    spec.loader.exec_module(module)
    return module


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    if all(part.replace("-", "_").isidentifier() for part in name.split(".")):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise  # The module is there, and one of its own imports failed.
    raise SchedulerConfigurationError(
        f"There is no module {show(name)}. Write module:attribute or file.py[:attribute]."
    )


def _candidates(module: ModuleType) -> dict[str, Scheduler | Application]:
    """Name each application, and each scheduler that belongs to none, once."""
    names = {
        value: name
        for name, value in vars(module).items()
        if issubclass(type(value), Scheduler | Application)
    }
    owned = [scheduler_of(each) for each in names if isinstance(each, Application)]
    return {name: each for each, name in names.items() if each not in owned}
