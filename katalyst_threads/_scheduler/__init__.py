"""The scheduler: which jobs exist, their threads from start to shutdown, and their status."""
