import os
import shutil
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def java():
    path = shutil.which("java")
    if path is None:
        pytest.skip("pycocoevalcap's tokenizer and METEOR need Java")
    return path


@pytest.fixture(scope="session")
def outside_data():
    folder = os.environ.get("REELCAP_DATA")
    if not folder:
        pytest.skip("set REELCAP_DATA to the folder of real data")
    return Path(folder)


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    """Install a Python script as the only `java`. Returns the file in which it records its process id."""

    def install(body):
        script, pid_file = tmp_path / "java", tmp_path / "pid"
        prelude = f"import os, sys, time\nwith open({str(pid_file)!r}, 'w') as file: file.write(str(os.getpid()))"
        script.write_text(f"#!{sys.executable}\n{prelude}\n{body}\n")
        script.chmod(0o755)
        return pid_file

    monkeypatch.setenv("PATH", str(tmp_path))
    return install
