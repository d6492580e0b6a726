"""When a job runs: its record, a trigger for each kind of schedule, and the rules over both."""
