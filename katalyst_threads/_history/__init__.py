"""The long history of the jobs and tasks that have `keep`."""
