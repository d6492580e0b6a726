"""What every other folder uses: errors, time, zones, the clock, logging and validation."""
