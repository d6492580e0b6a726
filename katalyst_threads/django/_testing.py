"""Telling a test run from a site that only has some of its signs."""

import sys
from pathlib import PurePath

from django.core import mail

from .._hosting.servers import django_command, modules_on_stack

_PROGRAMS = ("manage.py", "django-admin", "django-admin.exe", "django/__main__.py")


class RunnerDetector:
    """A check of whether this process runs tests.

    A site that uses the locmem back end has `mail.outbox` too, and any program may import
    pytest-django. So these only say when to look for a test runner on the stack. One that is found
    is remembered, because other threads cannot see it.
    """

    def __init__(self) -> None:
        # The apps load before the test environment is set up, also in a parallel run's workers.
        self._found = _is_test_command() or "django.test.runner" in modules_on_stack()

    def is_testing(self) -> bool:
        """Tell whether tests are running."""
        if self._found or _has_test_environment():
            return True
        if _in_pytest_django() or _in_test_case():
            self._found = True
        return self._found


def _is_test_command() -> bool:
    if command := django_command():
        return command == "test"
    # A manage.py may load the apps before Django does, and a test's spawned child has its argv.
    return sys.argv[1:2] == ["test"] and any(map(PurePath(sys.argv[0]).match, _PROGRAMS))


def _has_test_environment() -> bool:
    """Tell whether `setup_test_environment` is in effect, in the way that it does itself."""
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    return hasattr(state, "saved_data")


def _in_pytest_django() -> bool:
    return "pytest_django.plugin" in sys.modules and any(
        module.startswith("_pytest.") for module in modules_on_stack()
    )


def _in_test_case() -> bool:
    """Tell whether one of Django's test cases is running, as it can under plain unittest."""
    return hasattr(mail, "outbox") and "django.test.testcases" in modules_on_stack()
