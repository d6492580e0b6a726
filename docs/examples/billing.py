"""Bills every account once a night, through crashes and deploys.

Set DATABASE_URL and PROVIDER_URL, and start as many of these as you like:

    katalyst-threads run docs/examples/billing.py
"""

import json
import os
from datetime import date, timedelta
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from sqlalchemy import ForeignKey, String, create_engine, func, select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from katalyst_threads import RateLimit, Retry, RetryLater, Scheduler, current_run
from katalyst_threads.stores import SQLAlchemyStore


class Base(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)


class Account(Base):
    __tablename__ = "accounts"
    cents_a_day: Mapped[int]


class Invoice(Base):
    __tablename__ = "invoices"
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"))
    day: Mapped[date]
    cents: Mapped[int]
    state: Mapped[str] = mapped_column(String(10), default="open")


engine = create_engine(os.environ.get("DATABASE_URL", "sqlite:///billing.db"), pool_pre_ping=True)
Session = sessionmaker(engine)
Base.metadata.create_all(engine)

scheduler = Scheduler(store=SQLAlchemyStore(engine), keep=timedelta(days=7), time_zone="UTC")
patiently = Retry(attempts=12, delay=1, max_delay=600, spread=0.5)


@scheduler.cron("billing", "0 0 2 * * ?", at_least_once=True, retry=patiently)
def billing() -> None:
    """Write the night's invoices. Each batch commits with its charges and its checkpoint."""
    run = current_run()
    day = run.scheduled_at.date()
    while True:
        unbilled = select(Account).where(Account.id > (run.checkpoint or 0)).order_by(Account.id)
        with Session.begin() as session, scheduler.bulk():
            if not (accounts := session.scalars(unbilled.limit(50)).all()):
                break
            invoices = [Invoice(account_id=a.id, day=day, cents=a.cents_a_day) for a in accounts]
            session.add_all(invoices)
            session.flush()
            for invoice in invoices:
                charge.using(session=session).enqueue(invoice.id, cents=invoice.cents)
            run.save_checkpoint(accounts[-1].id, session=session)
    summary.using(key=day.isoformat(), once=True).enqueue(day)


@scheduler.task("charge", threads=8, rate_limit=RateLimit("psp", 50), retry=patiently)
def charge(invoice_id: int, *, cents: int) -> None:
    """Charge one invoice. A crash repeats this, so the provider gets an idempotency key."""
    headers = {"Idempotency-Key": f"invoice-{invoice_id}", "Content-Type": "application/json"}
    request = Request(os.environ["PROVIDER_URL"], json.dumps({"cents": cents}).encode(), headers)
    try:
        with urlopen(request, timeout=30) as response:
            state = json.load(response)["state"]  # "paid" or "declined"
    except HTTPError as error:
        if error.code == 429:
            raise RetryLater(error.headers.get("Retry-After", 30)) from None
        raise
    with Session.begin() as session:
        session.get_one(Invoice, invoice_id).state = state


@scheduler.task("summary", retry=patiently)
def summary(day: date) -> dict[str, int]:
    """Return the night's cents in each state, once no invoice is open."""
    totals = select(Invoice.state, func.sum(Invoice.cents)).filter_by(day=day)
    with Session() as session:
        rows = session.execute(totals.group_by(Invoice.state))
        cents = {state: int(total) for state, total in rows}
    if "open" in cents:
        raise RetryLater(5)
    return cents
