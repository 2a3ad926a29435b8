"""Running a script where it has no route out, and where every process ends with it."""

import os
import shutil
import subprocess
import tempfile

import pytest

_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
# An address that is not loopback, like a real machine's, with nothing behind it.
OWN_ADDRESS = "192.0.2.1"
_NETWORK = f"""ip link set lo up
ip link add own type veth peer name nowhere
ip address add {OWN_ADDRESS}/24 dev own
ip link set own up
ip link set nowhere up
"""


def run_isolated(script, *arguments, env=os.environ):
    """Run a shell script, whose arguments are $1 and so on. Skips the test where namespaces cannot be made."""
    tools = all(map(shutil.which, ("unshare", "ip", "strace")))
    if not tools or subprocess.run([*_UNSHARE, "sh", "-ec", _NETWORK], capture_output=True).returncode:
        pytest.skip("this needs Linux network namespaces, iproute2 and strace")
    line = [*_UNSHARE, "sh", "-ec", _NETWORK + script, "sh", *map(str, arguments)]
    # `ray start` leaves its address in this folder. The path is short, as Ray keeps sockets there.
    with tempfile.TemporaryDirectory() as ray_folder:
        result = subprocess.run(line, capture_output=True, text=True, env=env | {"RAY_TMPDIR": ray_folder})
    assert result.returncode == 0, result.stdout + result.stderr
    return result
