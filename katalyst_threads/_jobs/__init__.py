"""What users declare and read back: jobs, their options and the report types."""
