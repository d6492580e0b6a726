"""Checkpoints: how far a tick or a call has come, so that its next run goes on from there."""
