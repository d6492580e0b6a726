import inspect
import re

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
    module, reference = needs(f"katalyst_threads{suffix}"), (ROOT / "docs" / "api.md").read_text()
    for name in module.__all__:
        assert re.search(rf"`(\w+\.)*{name}\b", reference), name
        if inspect.isclass(value := vars(module).get(name)):
            members = {
                key: each
                for key, each in vars(value).items()
                if key[0] != "_" and not hasattr(Clock, key)
            }
            for key, member in members.items():
                if inspect.isfunction(member) or isinstance(member, property):
                    assert member.__doc__ and re.search(rf"\b{key}\b", reference), f"{name}.{key}"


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


def test_a_scheduler_without_a_store_or_tasks_imports_neither(script):
    program = """
        import sys
        from katalyst_threads import Scheduler, one_time
        Scheduler([one_time("job", print)]).run()
        print("loaded:", [each for each in sys.modules if "sqlite" in each or "_state.store" in each])
    """
    assert "loaded: []" in script(program).finish()
