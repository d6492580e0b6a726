from django_tasks import task

from .jobs import work
from .plan import CALL_SECONDS


@task
def mail(item):
    work("mail", item, CALL_SECONDS)
    return item
