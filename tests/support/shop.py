"""An app with one table, `steps`, which it reaches through Django or SQLAlchemy."""

from contextlib import contextmanager

from katalyst_threads.stores import DjangoStore, SQLAlchemyStore

from .frameworks import alias, engine


def empty_steps(server):
    server.sql("DROP TABLE IF EXISTS steps"), server.sql("CREATE TABLE steps (number INTEGER)")


def steps_in(server):
    return sorted(number for (number,) in server.sql("SELECT number FROM steps"))


class Shop:
    def __init__(self, framework, url, **options):
        self.is_django = framework == "django"
        self.database = alias(url, **options) if self.is_django else engine(url, **options)

    def store(self, **options):
        return (DjangoStore if self.is_django else SQLAlchemyStore)(self.database, **options)

    @contextmanager
    def transaction(self):
        """Yield what `session=` takes."""
        if self.is_django:
            from django.db.transaction import atomic

            with atomic(self.database):
                yield self.database
        else:
            from sqlalchemy.orm import Session

            with Session(self.database) as session, session.begin():
                yield session

    def sql(self, session, statement):
        if self.is_django:
            from django.db import connections

            connections[session].cursor().execute(statement)
        else:
            session.connection().exec_driver_sql(statement)

    def insert(self, session, number):
        self.sql(session, f"INSERT INTO steps VALUES ({number})")

    @contextmanager
    def connected(self):
        """An `around` that closes the thread's connections after each attempt."""
        try:
            yield
        finally:
            if self.is_django:
                from django.db import connections

                connections[self.database].close()
            else:
                self.database.dispose()
