"""Who can reach the embedded cluster."""

import ipaddress
import os
import subprocess
import sys
from itertools import chain

import psutil
import pytest
import ray

from processes import descendants
from reelcap.cluster.session import ray_session

ASK = "import sys, ray; print(len(ray._raylet.GcsClient(address=sys.argv[1]).get_all_node_info(timeout=20)))"


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with ray_session(1):
        assert ray.get(ray.remote(lambda: 1).remote())
        yield


def test_every_port_is_on_loopback():
    below = descendants(os.getpid(), psutil.Process.net_connections)
    sockets = chain(psutil.Process().net_connections(), *below.values())
    listening = [socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN]
    assert len(listening) > 3
    assert [ip for ip in listening if not ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback] == []


def test_only_the_sessions_token_is_let_in():
    def ask(**variables):
        line = [sys.executable, "-c", ASK, ray.get_runtime_context().gcs_address]
        return subprocess.run(line, capture_output=True, text=True, env=os.environ | variables)

    assert ask(RAY_AUTH_MODE="token").stdout == "1\n"
    for stranger in (ask(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN="wrong"), ask(RAY_AUTH_MODE="disabled")):
        assert stranger.returncode and "Authentication" in stranger.stderr
