"""Jobs whose record is in a store, so that each tick runs once across processes."""
