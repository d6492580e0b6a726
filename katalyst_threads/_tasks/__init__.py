"""Tasks: functions whose calls are scheduled at run time, stored, and claimed by any process."""
