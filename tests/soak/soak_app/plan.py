"""The numbers that the app and the checks must agree on."""

LEASE = 4
"""Far below the default of 30 s, so that a freeze outlasts it and many faults fit in a run."""
LIMIT = 2
TICK_SECONDS, CALL_SECONDS = 0.4, 0.2
