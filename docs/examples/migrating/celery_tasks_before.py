import work
from celery import Celery

app = Celery(broker="memory://")


@app.task(name="send_mail", autoretry_for=[OSError], max_retries=4, retry_backoff=60)
def send_mail(user_id, *, template):
    work.send_mail(user_id, template)


@app.task(name="remind")
def remind(user_id):
    work.remind(user_id)


def sign_up(user_id):
    send_mail.delay(user_id, template="welcome")
    remind.apply_async([user_id], countdown=1800)
