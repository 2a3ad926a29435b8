import sys

import pytest

from reelcap.cli import main


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run a command in this process; return its exit status or message, and what it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["reelcap", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, capsys.readouterr()

    return run
