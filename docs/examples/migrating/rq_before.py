import os
from datetime import timedelta

from redis import Redis
from rq import Queue, Retry
from work import remind, send_mail

queue = Queue(connection=Redis.from_url(os.environ["REDIS_URL"]))


def sign_up(user_id):
    queue.enqueue(send_mail, user_id, template="welcome", retry=Retry(max=4, interval=60))
    queue.enqueue_in(timedelta(minutes=30), remind, user_id)
