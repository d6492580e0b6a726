"""The processes that share a store: their heartbeats, their jobs, and notices between them."""
