import pytest

from support.command_lines import through_katalyst_threads


@pytest.fixture
def command(request, monkeypatch, capsys):
    """Give a command to a scheduler, check the exit status, and give all that it printed."""
    through = getattr(request, "param", through_katalyst_threads)

    def command(scheduler, *arguments, status=0):
        with pytest.raises(SystemExit) as exit:
            through(scheduler, list(arguments), monkeypatch)
        output = "".join(capsys.readouterr())
        assert exit.value.code == status, output
        return output

    return command


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"
