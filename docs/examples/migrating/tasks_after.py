import work

from katalyst_threads import Retry, Scheduler

scheduler = Scheduler(store="sqlite:///jobs.db")


@scheduler.task("send_mail", threads=4, retry=Retry(attempts=5, delay=60, on=OSError))
def send_mail(user_id, *, template):
    work.send_mail(user_id, template)


@scheduler.task("remind")
def remind(user_id):
    work.remind(user_id)


def sign_up(user_id):
    send_mail.enqueue(user_id, template="welcome")
    remind.using(after=1800).enqueue(user_id)
