"""Test schedules exactly, without waiting for them."""

from ._simulate import simulate
from ._virtual_clock import VirtualClock

__all__ = ["VirtualClock", "simulate"]
