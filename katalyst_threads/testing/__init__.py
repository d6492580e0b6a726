"""Test schedules exactly, without waiting for them, and run calls on the test's own thread."""

from ._calls import eager, recording, run_calls
from ._simulate import simulate
from ._virtual_clock import VirtualClock

__all__ = ["VirtualClock", "eager", "recording", "run_calls", "simulate"]
