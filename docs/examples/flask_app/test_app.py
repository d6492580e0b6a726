import pytest
from app import Reminder, create_app, db, jobs


@pytest.fixture
def app(tmp_path):
    # A file, because each job's thread has its own connection.
    database = f"sqlite:///{tmp_path}/test.db"
    return create_app(TESTING=True, SQLALCHEMY_DATABASE_URI=database, ADMIN_PASSWORD="test")


def test_a_reminder_is_sent_once_it_is_due(app, virtual_clock):
    app.test_client().post("/reminders", data={"text": "Water the plants", "seconds": 600})
    with jobs.scheduler_for(app).copy(clock=virtual_clock), app.app_context():
        virtual_clock.advance(599)
        assert not db.session.scalar(db.select(Reminder.sent))
        virtual_clock.advance(1)
        assert db.session.scalar(db.select(Reminder.sent))


def test_the_status_page_needs_a_login(app):
    client = app.test_client()
    client.post("/", data={"password": "wrong"})
    assert client.get("/jobs/").status_code == 403
    client.post("/", data={"password": "test"})
    assert "send-reminders" in client.get("/jobs/").text
