"""The app's own database, reached through Django or SQLAlchemy."""
