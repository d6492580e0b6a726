"""What is the same in every SQL database, and the table of how they differ."""
