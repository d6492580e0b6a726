import sys

import pytest

from support import ROOT, needs
from support.servers import program

pytestmark = pytest.mark.slow


@pytest.mark.skipif(sys.platform != "linux", reason="the soak reads /proc")
def test_a_deployment_loses_nothing_under_one_fault_of_each_kind(spawn):
    for module in ("django", "django_tasks", "gunicorn", "psycopg"):
        needs(module)
    program("initdb")
    program("pg_basebackup")
    output = spawn(ROOT / "tests" / "soak", "--minutes=0", "--seed=1").finish(timeout=300)
    faults = "1 delay, 1 deploy, 1 failover, 1 freeze, 1 kill, 1 restart"
    assert f"| Faults | {faults} |" in output
    assert f"| Faults under the snapshot | {faults} |" in output
    assert "| Tasks that ran | 100 of 100;" in output
