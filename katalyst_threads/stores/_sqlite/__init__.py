"""SQLite: a file of the scheduler's own, the app's file, or a database in memory."""
