import inspect
import re
import typing

import pytest

from katalyst_threads._base.clock import Clock
from support import ROOT, needs

MODULES = [
    "",
    ".testing",
    ".stores",
    ".dashboard",
    ".prometheus",
    ".flask",
    ".django",
    ".gunicorn",
    ".sentry",
]


@pytest.mark.parametrize("suffix", MODULES)
def test_every_export_has_a_docstring_and_is_in_the_reference(suffix):
    module, reference = (
        needs(f"katalyst_threads{suffix}"),
        (ROOT / "docs" / "api.md").read_text("utf-8"),
    )
    for name in module.__all__:
        assert re.search(rf"`(\w+\.)*{name}\b", reference), name
        # Django's scheduler needs settings, and is no class.
        if name != "scheduler" and inspect.isclass(value := getattr(module, name)):
            members = {
                key: each
                for key, each in vars(value).items()
                if key[0] != "_" and not hasattr(Clock, key)
            }
            for key, member in members.items():
                if inspect.isfunction(member) or isinstance(member, property):
                    assert member.__doc__ and re.search(rf"\b{key}\b", reference), f"{name}.{key}"


@pytest.mark.parametrize("suffix", ["", ".testing", ".stores", ".dashboard", ".flask"])
def test_annotations_resolve_at_run_time_as_dependency_injection_needs(suffix):
    module, unresolved = needs(f"katalyst_threads{suffix}"), set()
    for export in (getattr(module, name) for name in module.__all__):
        methods = inspect.getmembers(export, inspect.isfunction)
        for each in [export, *(fn for name, fn in methods if name[0] != "_" or name == "__init__")]:
            try:
                typing.get_type_hints(each)
            except NameError:
                unresolved.add(each.__qualname__)
    assert unresolved <= {"SQLAlchemyStore.__init__"}  # It must not import SQLAlchemy.


@pytest.mark.parametrize(
    ("module", "package"),
    [
        ("flask", "flask"),
        ("django", "django"),
        ("prometheus", "prometheus_client"),
        ("sentry", "sentry_sdk"),
    ],
)
def test_a_missing_extra_is_named(script, module, package):
    program = f"import sys; sys.modules[{package!r}] = None; import katalyst_threads.{module}"
    assert f"needs the '{module}' extra" in script(program).finish(status=1)


def test_users_code_passes_strict_mypy_and_a_misspelt_option_fails_it(spawn, tmp_path):
    needs("mypy")
    options = [
        "--strict",
        "--follow-imports=silent",
        "--config-file=",
        f"--cache-dir={tmp_path}/cache",
    ]
    sample = ROOT / "tests" / "project" / "typed_usage.py"
    assert "Success" in spawn("-m", "mypy", *options, sample, env={"MYPYPATH": str(ROOT)}).finish(
        timeout=170
    )


def test_a_small_program_imports_no_store_task_or_service(script):
    program = """
        import sys
        from katalyst_threads import Scheduler, one_time
        Scheduler([one_time("job", print)]).run()
        unused = ("sqlite", "_shared", "_records", "_tasks.rules", "_services", "in_subprocess")
        print("loaded:", [each for each in sys.modules if any(part in each for part in unused)])
    """
    assert "loaded: []" in script(program).finish()
