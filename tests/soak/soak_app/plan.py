"""The numbers that the app and the checks must agree on."""

LEASE = 4
"""Far below the default of 30 s, so that a freeze outlasts it and many faults fit in a run."""
LIMIT = 2
TICK_SECONDS, CALL_SECONDS = 0.4, 0.2
PARTNERS = [f"partner-{number:02}" for number in range(1, 100)]
"""Tasks with no limit and few calls each. An order calls some of them, as well as `ship`."""
TASKS = ["ship", *PARTNERS]
STEPS, STEP_SECONDS = 25, 0.1
"""A call of `bill` is long enough that one is nearly always half done."""
RATE = 10
"""How many calls of `charge` may start in a second."""
POLL = 1
