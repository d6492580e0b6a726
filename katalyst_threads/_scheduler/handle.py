"""The handle through which users control one job or a group."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from .._base.clock import Deadline, Waiter
from .._base.errors import SchedulerConfigurationError, SchedulerStateError, is_interrupt, show
from .._base.time import Duration
from .._base.validation import check_callable
from .._engine.job_context import job_of_this_thread
from .._engine.worker import Worker
from . import steering
from .supervisor import Supervisor


class JobHandle:
    """A handle that controls one job or a group, from `Scheduler.jobs` or `Scheduler.handle`.

    Every timeout here is in seconds or a `timedelta`, and in real time even on a virtual clock.
    One that is negative or no duration raises `SchedulerConfigurationError`.

    Example:
        >>> handle = scheduler.jobs(fixed_rate("heartbeat", 10, ping))
        >>> handle.cancel_and_join(timeout=5)
        True
    """

    def __init__(self, supervisor: Supervisor, workers: Sequence[Worker]) -> None:
        self._supervisor = supervisor
        self._workers = tuple(workers)

    def __repr__(self) -> str:
        return f"<JobHandle {show(list(self.names))}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JobHandle) and self._workers == other._workers

    def __hash__(self) -> int:
        return hash(self._workers)

    @property
    def names(self) -> tuple[str, ...]:
        """The jobs' names."""
        return tuple(worker.name for worker in self._workers)

    @property
    def children(self) -> tuple["JobHandle", ...]:
        """A handle for each job."""
        return tuple(JobHandle(self._supervisor, [worker]) for worker in self._workers)

    @property
    def is_active(self) -> bool:
        """Whether any job is neither cancelled nor ended."""
        return any(worker.active for worker in self._workers)

    @property
    def is_cancelled(self) -> bool:
        """Whether every job was cancelled. An empty group never is."""
        return bool(self._workers) and all(worker.cancelled for worker in self._workers)

    @property
    def is_completed(self) -> bool:
        """Whether every job has ended, for any reason."""
        return all(worker.ended for worker in self._workers)

    def cancel(self) -> None:
        """Cancel the jobs in this process, without waiting for them.

        No further run begins. In a run in flight, `current_run().cancelled` turns true.
        """
        self._supervisor.cancel(self._workers)

    def cancel_run(self) -> bool:
        """Cancel the jobs' runs in progress, without waiting for them. The jobs stay scheduled.

        A run in another process is cancelled within a poll. It is neither retried nor repeated.
        The tasks in a group are passed over.

        Returns:
            Whether any run was in progress.

        Raises:
            SchedulerStateError: If every job is a task, or the store is unavailable.
        """
        return bool(steering.cancel_runs(self._supervisor, self._workers))

    def join(self, timeout: Duration | None = None) -> bool:
        """Wait until every job has ended, callbacks included.

        Args:
            timeout: How long to wait at most. `None` is no limit.

        Returns:
            Whether they have all ended.

        Raises:
            SchedulerStateError: If the wait could never end: the scheduler was not started, or a
                job would wait for itself.
        """
        deadline = Deadline(timeout)
        _check_wait_can_end(self._supervisor, self._workers, "join()")
        if not all(_wait_for_end(worker, deadline) for worker in self._workers):
            return False
        if self._supervisor.on_own_thread:
            # Do not join the threads: two completion callbacks that joined each other's would
            # deadlock.
            return True
        return all(deadline.join(thread) for worker in self._workers for thread in worker.threads)

    def cancel_and_join(self, timeout: Duration | None = None) -> bool:
        """Call `cancel`, then `join`.

        Args:
            timeout: How long to wait at most. `None` is no limit.

        Returns:
            Whether the jobs have all ended.

        Raises:
            SchedulerStateError: If a job would wait for itself.
        """
        deadline = Deadline(timeout)  # Made first, so that a bad timeout cancels nothing.
        self.cancel()
        return self.join(deadline.left())

    def wait_for_runs(self, count: int, timeout: Duration | None = None) -> bool:
        """Wait until each job has finished a number of runs in this process.

        Args:
            count: How many runs, with any outcome, counted from the job's registration.
            timeout: How long to wait at most. `None` is no limit.

        Returns:
            True once they have. False on timeout, or as soon as a job has ended with fewer.

        Raises:
            SchedulerConfigurationError: If `count` is not a whole number, 0 or more.
            SchedulerStateError: If the wait could never end, as for `join`.
        """
        if type(count) is not int or count < 0:
            raise SchedulerConfigurationError(
                f"wait_for_runs: count must be a whole number, 0 or more; got {show(count)}."
            )
        deadline, waiter = Deadline(timeout), Waiter()
        behind = [worker for worker in self._workers if worker.finished_runs < count]
        _check_wait_can_end(self._supervisor, behind, "wait_for_runs()")
        with ExitStack() as stack:
            for worker in behind:
                stack.enter_context(worker.context.waking(waiter))
            while True:
                # `ended` is read before the count, which is final only once the job has ended.
                ended_early = any(each.ended and each.finished_runs < count for each in behind)
                behind = [worker for worker in behind if worker.finished_runs < count]
                if ended_early or not behind or deadline.left() == 0:
                    return not behind
                waiter.wait(deadline.at)

    def invoke_on_completion(self, callback: Callable[["JobHandle"], object]) -> None:
        """Call back once, when every job has ended, or now if they have.

        Args:
            callback: Called with this handle, on the thread of the job that ends last. An error
                in it is logged.

        Raises:
            SchedulerConfigurationError: If `callback` cannot be called with one argument.
        """
        check_callable(callback, "invoke_on_completion: the callback", "handle")
        self._supervisor.update_process()
        if not self._workers:
            try:
                callback(self)
            except BaseException as error:
                if is_interrupt(error):
                    raise
                self._supervisor.log.failure("A completion callback failed", error)
        left, lock = len(self._workers), threading.Lock()

        def one_ended() -> None:
            nonlocal left
            with lock:
                left -= 1
                last = left == 0
            if last:
                callback(self)

        for worker in self._workers:
            worker.when_ended(one_ended)

    def pause(self) -> None:
        """Drop the jobs' ticks until `resume()`. A run in flight goes on.

        With a store, the pause holds in every process and survives restarts.

        Raises:
            SchedulerStateError: If the store is unavailable.
        """
        steering.set_paused(self._supervisor, self._workers, True)

    def resume(self) -> None:
        """End a pause. A one-time job that came due during it runs now.

        Raises:
            SchedulerStateError: If the store is unavailable.
        """
        steering.set_paused(self._supervisor, self._workers, False)

    def run_now(self) -> None:
        """Ask for one extra run, without waiting for it or changing the schedule.

        It follows the run in flight, paused or not. Requests that are still waiting become one.
        The tasks in a group are passed over. For a job that is placed elsewhere, and from a web
        app that is not running it, the request waits in the store and is carried out once.

        Raises:
            SchedulerStateError: If every job has ended, was cancelled or is a task; if no process
                could ever carry the request out; or if it needs a store that is unavailable.
        """
        steering.run_now(self._supervisor, self._workers)


def _wait_for_end(worker: Worker, deadline: Deadline) -> bool:
    with worker.context.waking(Waiter()) as waiter:
        while not worker.ended and deadline.left() != 0:
            waiter.wait(deadline.at)
    return worker.ended


def _check_wait_can_end(supervisor: Supervisor, workers: Sequence[Worker], call: str) -> None:
    """Raise if `call` would wait for these jobs for ever."""
    supervisor.end_unstarted(workers)
    caller = job_of_this_thread(supervisor.settings)
    for worker in workers:
        if not (worker.ended or supervisor.started or worker.cancelled):
            where = " in this forked process" if supervisor.started_in_parent else ""
            raise SchedulerStateError(
                f"{call} would wait for ever: the scheduler was never started{where}. "
                "Call start() first."
            )
        if worker.active and not supervisor.placement.includes(worker.job):
            raise SchedulerStateError(
                f'{call} would wait for ever: only_tags or skip_tags keeps job "{worker.name}" '
                "out of this process. Watch its status() instead."
            )
        # Unless it is cancelled, a job itself waits for the earlier jobs of its name.
        awaited = [worker] if worker.cancelled else supervisor.registry.live.get(worker.name, [])
        awaits_caller = any(
            not each.ended and caller and each.cancellation is caller.cancellation
            for each in awaited
        )
        if awaits_caller and not worker.ended:
            raise SchedulerStateError(
                f'{call} would wait for ever: job "{worker.name}" cannot wait for itself. '
                "To end it from inside, call cancel() and return."
            )
