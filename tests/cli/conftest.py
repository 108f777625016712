from subprocess import CompletedProcess

import pytest

from recsys.cli.main import run_command


@pytest.fixture
def run_in_process(tmp_path, monkeypatch, capsys):
    """Like `recsys_command`, without the cost of a new process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "unused")  # Restores `sys.path` after the test.

    def run(*arguments):
        arguments = [str(argument) for argument in arguments]
        with pytest.raises(SystemExit) as exit_info:
            run_command(arguments)
        return CompletedProcess(arguments, exit_info.value.code, *capsys.readouterr())

    return run
