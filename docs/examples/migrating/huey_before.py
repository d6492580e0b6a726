import work
from huey import MemoryHuey

huey = MemoryHuey()


@huey.task(retries=4, retry_delay=60)
def send_mail(user_id, *, template):
    work.send_mail(user_id, template)


@huey.task()
def remind(user_id):
    work.remind(user_id)


def sign_up(user_id):
    send_mail(user_id, template="welcome")
    remind.schedule((user_id,), delay=1800)
