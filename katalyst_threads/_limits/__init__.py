"""Concurrency limits, within a process and across processes."""
