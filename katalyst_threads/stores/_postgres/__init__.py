"""PostgreSQL, at a URL or as the app's own database."""
