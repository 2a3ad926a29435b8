"""The help texts, from which the manual's command reference is generated."""

import re
import subprocess
import sys

import pytest
from typer.main import get_command

from reelcap.cli import app


def test_help_imports_no_heavy_library():
    program = "import sys, reelcap.cli; print(*sys.modules.keys() & {'numpy', 'pydantic', 'torch', 'ray', 'mlflow'})"
    assert subprocess.check_output([sys.executable, "-c", program]).split() == []


@pytest.mark.parametrize(
    ("command", "option", "arguments"),
    [
        ("caption", "--beam", "{model} a.mp4"),
        ("caption", "--samples", "{model} a.mp4"),
        ("caption", "--best", "{model} a.mp4"),
        ("shards build", "--frames", "a.csv --out {tmp}"),
        ("compare", "--seeds", "event-order --data {tmp} --out {tmp}"),
    ],
)
@pytest.mark.slow
def test_the_limit_in_the_help_is_the_one_that_is_enforced(cli, model_folder, tmp_path, command, option, arguments):
    given = arguments.format(model=model_folder, tmp=tmp_path).split()
    (limit,) = re.findall(r"between 1 and (\d+)", cli(*command.split(), *given, option, 10**6)[0])
    found = get_command(app)
    for name in command.split():
        found = found.commands[name]
    (text,) = (parameter.help for parameter in found.params if option in parameter.opts)
    assert re.search(rf"to {limit}\b", text)
