"""Test schedules exactly, without waiting for them."""

from ._virtual_clock import VirtualClock

__all__ = ["VirtualClock"]
