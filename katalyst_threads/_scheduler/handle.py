"""The handle through which users steer one job or a group."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from .._base.clock import Deadline, Waiter
from .._base.errors import SchedulerConfigurationError, SchedulerStateError, show
from .._base.time import Duration
from .._base.validation import check_callable
from .._execution.worker import Worker
from .supervisor import Supervisor


class JobHandle:
    """One job or a group, as `Scheduler.jobs` and `Scheduler.handle` give it."""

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
        """Signal and return. No further run begins, and one in flight sees `cancelled`."""
        self._supervisor.cancel(self._workers)

    def join(self, timeout: Duration | None = None) -> bool:
        """Wait, in real time, until every job has ended. Tell whether they have."""
        deadline = Deadline(timeout)
        process = self._supervisor.prepare_wait(self._workers, "join()")
        if not all(_wait_for_end(worker, deadline) for worker in self._workers):
            return False
        if process.own_cancellation():
            return True  # Completion callbacks that waited for each other would deadlock.
        return all(deadline.join(worker.thread) for worker in self._workers if worker.thread)

    def cancel_and_join(self, timeout: Duration | None = None) -> bool:
        """`cancel()`, then `join(timeout)`."""
        Deadline(timeout)  # A bad timeout is refused before anything is cancelled.
        self.cancel()
        return self.join(timeout)

    def wait_for_runs(self, count: int, timeout: Duration | None = None) -> bool:
        """Wait, in real time, until each job has finished `count` runs in all, in this process.

        Gives `False` on timeout, or as soon as a job has ended short of that.
        """
        if type(count) is not int or count < 0:
            raise SchedulerConfigurationError(
                f"wait_for_runs: count must be a whole number, 0 or more; got {show(count)}."
            )
        deadline, waiter = Deadline(timeout), Waiter()
        short = [worker for worker in self._workers if worker.finished_runs < count]
        self._supervisor.prepare_wait(short, "wait_for_runs()")
        with ExitStack() as stack:
            for worker in short:
                stack.enter_context(worker.cancellation.ringing(waiter))
            while True:
                # The end is read first: once it is seen, the count is final.
                hopeless = any(each.ended and each.finished_runs < count for each in short)
                short = [worker for worker in short if worker.finished_runs < count]
                if hopeless or not short or deadline.left() == 0:
                    return not short
                waiter.wait(deadline.at)

    def invoke_on_completion(self, callback: Callable[["JobHandle"], object]) -> None:
        """Call `callback(handle)` once, when every job has ended, or now if that is past."""
        check_callable(callback, "invoke_on_completion: the callback", "handle")
        self._supervisor.process()
        if not self._workers:
            try:
                callback(self)
            except Exception as error:
                self._supervisor.settings.log.failure("A completion callback failed", error)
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
        """Drop ticks until `resume()`. A run in flight goes on. Raises while the store is unavailable."""
        self._set_paused(True)

    def resume(self) -> None:
        """End a pause. A one-time job that came due in it runs now."""
        self._set_paused(False)

    def run_now(self) -> None:
        """Ask for one extra run, after the run in flight, paused or not. Pending calls merge."""
        self._supervisor.process()
        accepted = [worker.request_run() for worker in self._workers]
        if accepted and not any(accepted):
            raise SchedulerStateError(
                f"run_now() needs an active job, but {show(list(self.names))} ended or was "
                "cancelled. Register it again."
            )

    def _set_paused(self, paused: bool) -> None:
        self._supervisor.process()
        for worker in self._workers:
            if worker.active:
                worker.ledger.set_paused(paused)
                worker.cancellation.waiter.wake()


def _wait_for_end(worker: Worker, deadline: Deadline) -> bool:
    with worker.cancellation.ringing(Waiter()) as waiter:
        while not worker.ended and deadline.left() != 0:
            waiter.wait(deadline.at)
    return worker.ended
