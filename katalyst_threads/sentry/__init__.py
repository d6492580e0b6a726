"""A monitor that sends a scheduler's failures and cron check-ins to Sentry."""

from .._base.errors import missing_extra

try:
    import sentry_sdk.crons  # noqa: F401
except ImportError as error:
    raise ImportError(missing_extra(__name__, "sentry")) from error

from ._monitor import SentryMonitor

__all__ = ["SentryMonitor"]
