"""The rules for a run that holds its lease and waits: under a limit, or for a retry."""

from .._base.time import Micros
from .record import FinishedRun, PendingRetry, Record


def enter_queue(record: Record, token: str, attempt: int) -> bool:
    """Note that the lease's holder waits under a concurrency limit.

    Return false if `token` no longer holds the lease.
    """
    lease, supplement = record.lease, record.supplement
    if lease is None or lease.token != token:
        return False
    supplement.queued_token, supplement.queued_attempt = token, attempt
    if attempt == 1 and lease.tick is not None and not lease.is_repeat:
        supplement.queued_tick = lease.tick
    return True


def leave_queue(record: Record, token: str, attempt: int, started: Micros) -> bool:
    """End a wait under a concurrency limit, and tell whether the attempt may begin.

    `started` is the lease's new start, moved forward so that its duration excludes the waits.
    """
    lease = record.lease
    if lease is None or lease.token != token:
        return False
    if record.tally.paused and attempt == 1 and lease.tick is not None:
        return False
    lease.started = started
    record.supplement.queued_token = None
    record.supplement.queued_attempt = 0
    return True


def wait_for_retry(record: Record, token: str, failed: FinishedRun | None, until: Micros) -> bool:
    """Note a wait for the next attempt. `failed` is `None` if the body has asked for it.

    Return false if `token` has lost the lease.
    """
    if record.lease is None or record.lease.token != token:
        return False
    earlier = pending_retry(record) or PendingRetry(token, None, until, 0)
    if failed:
        count_retries(record, failed.attempt)
        since = earlier.failing_since if earlier.attempt else failed.started + failed.duration
        earlier = earlier._replace(attempt=failed, failing_since=since)
    record.supplement.pending_retry = earlier._replace(retry_at=until)
    return True


def pending_retry(record: Record) -> PendingRetry | None:
    """Return the retry that the run in flight waits for, or is making."""
    pending = record.supplement.pending_retry
    return pending if pending and record.lease and record.lease.token == pending.token else None


def count_retries(record: Record, so_far: int) -> None:
    """Count those of the present run's retries that are not counted yet."""
    pending = pending_retry(record)
    counted = pending.attempt.attempt if pending and pending.attempt else 0
    record.supplement.retried_attempts += max(so_far - counted, 0)
