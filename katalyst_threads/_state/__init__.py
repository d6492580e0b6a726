"""Where a job's record is kept: in memory, or in a store that processes share."""
