"""A submitted job on three nodes. benchmarks/faults.py has the other rows."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.timeout(900)
def test_a_job_shrinks_when_a_node_is_lost_and_grows_when_it_returns(tmp_path):
    script = Path(__file__).parents[2] / "benchmarks" / "faults.py"
    line = [sys.executable, script, "node", "--keep", tmp_path / "cluster"]
    result = subprocess.run(line, capture_output=True, text=True)
    if result.returncode == 77:
        pytest.skip(result.stdout)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "| A node is lost, then returns | One worker takes a new step" in result.stdout
