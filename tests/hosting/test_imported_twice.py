"""The error for a job's name that is taken says where both jobs come from."""

import pytest

from support import needs
from support.processes import write

OWNERS = {
    "katalyst_threads": "from katalyst_threads import Scheduler\nowner = Scheduler()",
    "flask": "from katalyst_threads.flask import FlaskScheduler\nowner = FlaskScheduler()",
    "django": "import django.conf\ndjango.conf.settings.configure()\n"
    "from katalyst_threads.django import scheduler as owner",
}
JOB = "from owner import owner\n@owner.fixed_rate('job', 60)\ndef job(): pass\n"
DECLARATIONS = {
    "job": JOB,
    "task": "from owner import owner\n@owner.task('job')\ndef job(number): pass",
    "another module's function": "from owner import owner\nimport os\nowner.one_time('job')(os.getcwd)",
}
BOTH_NAMES = "import sys; sys.path.append('shop')\nimport shop.jobs, jobs\n"


@pytest.mark.parametrize("declaration", DECLARATIONS)
@pytest.mark.parametrize("owner", OWNERS)
def test_a_module_with_two_names(script, tmp_path, owner, declaration):
    needs(owner)
    write(tmp_path / "owner.py", OWNERS[owner])
    file = write(tmp_path / "shop/jobs.py", DECLARATIONS[declaration]).resolve()
    error = script(BOTH_NAMES).finish(1).splitlines()[-1]
    assert f"{file} was imported twice, as 'shop.jobs' and as 'jobs'. Use one of" in error
    assert "another name" not in error


def test_its_jobs_in_one_group(script, tmp_path):
    declare = "import functools, katalyst_threads as k\njob = k.one_time('job', functools.partial(lambda n: n, 1))"
    write(tmp_path / "shop/jobs.py", declare)
    output = script(f"{BOTH_NAMES}jobs.k.Scheduler([shop.jobs.job, jobs.job])").finish(1)
    assert "imported twice, as 'shop.jobs' and as 'jobs'" in output


def test_a_script_that_is_imported_too(script, tmp_path):
    write(tmp_path / "owner.py", OWNERS["katalyst_threads"])
    output = script(f"{JOB}import program").finish(1)
    assert "as '__main__' and as 'program'. Move the jobs out of the script" in output


def test_two_files_are_named_and_told_to_choose_another_name(script, tmp_path):
    write(tmp_path / "owner.py", OWNERS["katalyst_threads"])
    write(tmp_path / "carts.py", JOB)
    write(tmp_path / "orders.py", JOB)
    output = script("import carts, orders").finish(1)
    assert "is in 'carts', and this one's in 'orders'. Choose another name" in output
