"""Running one job: its thread, its runs, their cancellation and the events that they emit."""
