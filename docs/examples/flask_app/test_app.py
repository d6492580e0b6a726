from datetime import timedelta

import pytest
from app import Reminder, create_app, db, jobs

from katalyst_threads.testing import simulate


@pytest.fixture
def app(tmp_path):
    # A file, because each job's thread has its own connection.
    database = f"sqlite:///{tmp_path}/test.db"
    return create_app(TESTING=True, SQLALCHEMY_DATABASE_URI=database, ADMIN_PASSWORD="test")


def sent(app):
    with app.app_context():
        return db.session.scalars(db.select(Reminder.text).where(Reminder.sent)).all()


def test_sent_reminders_are_cleared_every_night(app, virtual_clock):
    with app.app_context():
        db.session.add(Reminder(text="Old", sent=True))
        db.session.commit()
    with simulate(jobs.scheduler_for(app), virtual_clock):
        virtual_clock.advance(timedelta(days=1))
    assert sent(app) == []


def test_a_reminder_is_sent_when_it_is_due_unless_it_was_cancelled(app, virtual_clock):
    client = app.test_client()
    with simulate(jobs.scheduler_for(app), virtual_clock, only="remind"):
        client.post("/reminders", data={"text": "Water the plants", "seconds": 600})
        other = client.post("/reminders", data={"text": "Never mind", "seconds": 600})
        assert client.delete(f"/reminders/{other.json['id']}").status_code == 204
        virtual_clock.advance(599)
        assert sent(app) == []
        virtual_clock.advance(1)
        assert sent(app) == ["Water the plants"]


def test_the_status_page_needs_a_login(app):
    client = app.test_client()
    client.post("/", data={"password": "wrong"})
    assert client.get("/jobs/").status_code == 403
    client.post("/", data={"password": "test"})
    assert "remind" in client.get("/jobs/").text
