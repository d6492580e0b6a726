"""Concurrency limits and rate limits, within a process and across processes."""
