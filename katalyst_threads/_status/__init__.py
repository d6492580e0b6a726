"""What `status()`, `health()`, `processes()` and the `orphans` command report."""
