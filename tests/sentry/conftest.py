import pytest

from support import needs


class Sent:
    """What reached the transport."""

    def __init__(self):
        self.events, self.check_ins = [], []

    @property
    def statuses(self):
        return [each["status"] for each in self.check_ins]

    @property
    def errors(self):
        """The type of each event's exception, or `None` for a message."""
        return [
            each.get("exception", {}).get("values", [{}])[-1].get("type") for each in self.events
        ]


@pytest.fixture
def init_sentry():
    """Start the real SDK with an in-memory transport, and with no patch to any framework."""
    sdk = needs("sentry_sdk")

    def init(**options):
        sent = Sent()

        class InMemory(sdk.transport.Transport):
            def capture_envelope(self, envelope):
                for item in envelope.items:
                    if kept := {"event": "events", "check_in": "check_ins"}.get(item.type):
                        getattr(sent, kept).append(item.payload.json)

        options = {"default_integrations": False, **options}
        sdk.init("http://key@127.0.0.1/1", transport=InMemory, **options)
        return sent

    yield init
    sdk.get_client().close()
    sdk.Scope.get_global_scope().set_client(None)


@pytest.fixture
def sent(init_sentry):
    return init_sentry()
