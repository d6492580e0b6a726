"""Cron expressions: three small sets of rules over one matcher."""
