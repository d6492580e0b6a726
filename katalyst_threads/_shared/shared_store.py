"""A store as one process uses it."""

from functools import partial

from .._base.clock import Clock
from .._base.log_thread import LogThread
from ..stores._store import Store
from .lease_keeper import LeaseKeeper, Renewable, renew_documents
from .outbox import Outbox
from .store_client import StoreClient


class SharedStore:
    """The client and the two threads that all features share for one store."""

    def __init__(self, store: Store, clock: Clock, log_thread: LogThread) -> None:
        self.client = client = StoreClient(store, clock, log_thread)
        self.keeper = LeaseKeeper[Renewable](
            "katalyst-leases", client, partial(renew_documents, client)
        )
        self.outbox = Outbox(client)
