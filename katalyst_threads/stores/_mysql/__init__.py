"""MySQL and MariaDB, as the app's own database."""
