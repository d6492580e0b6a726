"""PostgreSQL, which can be restarted, or replaced by a standby."""

import itertools
import signal

from support import PATIENCE
from support.servers import Postgres, Standby


class Watched:
    """A server that the janitor knows of, and that leaves its log behind."""

    def __init__(self, janitor, log, *arguments):
        self.janitor, self.log = janitor, log
        super().__init__(*arguments)

    def start(self):
        self.janitor.tell("remove", self.folder)
        try:
            super().start()
        finally:
            if self.process:
                self.janitor.tell("kill", self.process.pid)

    def stop(self):
        super().stop()
        self.janitor.tell("spare", self.process.pid)

    def crash(self):
        """End it with no checkpoint, and no wait for a client or a standby."""
        self.process.send(signal.SIGQUIT)
        self.process.popen.wait(PATIENCE)
        self.janitor.tell("spare", self.process.pid)

    def close(self):
        self.log.write_text(self.process.output)
        super().close()


class WatchedPostgres(Watched, Postgres):
    pass


class WatchedStandby(Watched, Standby):
    pass


class Database:
    """Stands for whichever server is the primary."""

    def __init__(self, janitor, folder):
        self._janitor = janitor
        self._logs = (folder / f"postgres-{number}.log" for number in itertools.count(1))
        self._primary, self._standby = WatchedPostgres(janitor, next(self._logs)), None

    def __getattr__(self, name):
        return getattr(self._primary, name)

    def add_standby(self):
        self._standby = WatchedStandby(self._janitor, next(self._logs), self._primary)
        self._standby.make_synchronous()

    def promote_standby(self):
        self._standby.promote()
        old, self._primary, self._standby = self._primary, self._standby, None
        old.close()

    def close(self):
        try:
            self._primary.close()
        finally:
            if self._standby:
                self._standby.close()
