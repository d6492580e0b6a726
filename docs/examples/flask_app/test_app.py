from datetime import UTC, datetime, timedelta

import pytest
from app import Account, create_app, db, jobs

from katalyst_threads.testing import VirtualClock, simulate


@pytest.fixture
def app(tmp_path):
    # A file, because each job's thread has its own connection.
    database = f"sqlite:///{tmp_path}/test.db"
    return create_app(TESTING=True, SQLALCHEMY_DATABASE_URI=database, ADMIN_PASSWORD="test")


def test_a_view_reads_the_total_of_three_nights(app):
    with app.app_context():
        db.session.add(Account(cents_a_day=250))
        db.session.commit()
    client, clock = app.test_client(), VirtualClock(datetime(2030, 1, 1, 12, tzinfo=UTC))
    with simulate(jobs.scheduler_for(app), clock):
        clock.advance(timedelta(days=3))
        url = client.post("/accounts/1/total").location
        clock.advance(0)  # Waits for the call, which is due now.
        assert client.get(url).json["cents"] == 750


def test_the_status_page_needs_a_login(app):
    client = app.test_client()
    client.post("/", data={"password": "wrong"})
    assert client.get("/jobs/").status_code == 403
    client.post("/", data={"password": "test"})
    assert "bill" in client.get("/jobs/").text
