"""A Ray cluster of a head and two nodes on one machine, in namespaces with no route out."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

HEAD, NODES = "10.77.0.1", {1: "10.77.0.11", 2: "10.77.0.12"}
JOBS = "http://127.0.0.1:8265"
# For nodes that share their cores: no low priority for workers, no idle workers, and no metrics for a dashboard.
SHARED_CORES = {
    "RAY_worker_niceness": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
}
_ISOLATE = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
_UNSHARE = ["unshare", "--map-root-user", *_ISOLATE]
_RAY_START = "ray start --block --object-store-memory 100000000 --include-log-monitor false"
_FORGET_NODE_SECONDS = 20
_INSIDE = "REELCAP_IN_NAMESPACES"


def enter_namespaces() -> str | None:
    """Run this program again inside new namespaces, where all that it starts ends with it. Returns why it cannot."""
    if os.environ.get(_INSIDE):
        return None
    if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
        return f"{' and '.join(missing)} must be installed"
    trial = "ip link add bridge0 type bridge && ip link add one type veth peer name other"
    if (result := subprocess.run([*_UNSHARE, "sh", "-c", trial], capture_output=True, text=True)).returncode:
        return f"network namespaces cannot be made here: {result.stderr.strip()}"
    reaper = ["sh", "-c", '"$@"; exit $?', "sh"]  # the first process must collect those whose parent has died
    os.execvpe("unshare", [*_UNSHARE, *reaper, sys.executable, *sys.argv], os.environ | {_INSIDE: "1"})


def wait_for(condition: Callable[[], object], what: str, seconds: float = 600, pause: float = 0.1) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(pause)


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HEAD, port)) == 0


def shell(script: str) -> None:
    subprocess.run(["sh", "-ec", script], check=True)


def processes(title: str) -> list[int]:
    """Only the processes of these namespaces can be seen."""
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if file.read_text().replace("\0", " ").startswith(title):
                found.append(int(file.parent.name))
    return sorted(found)


def is_idle(process: int) -> bool:
    """Whether its main thread sleeps each time that it is looked at, for half a second."""
    for _ in range(5):
        if Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "S":
            return False
        time.sleep(0.1)
    return True


class Cluster:
    """The head takes the reward actors, and each node one worker. All see `root`, but not each other's /tmp/ray."""

    def __init__(self, root: Path) -> None:
        self.root, self._nodes = root, dict[int, subprocess.Popen[bytes]]()
        self.working_dir = root / "working-dir"
        self.working_dir.mkdir()
        (root / "home").mkdir()
        # Without this file in its home, Ray's head asks cloud metadata addresses which cloud it is on.
        (root / "home" / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        names = {"127.0.0.1": "localhost", HEAD: "head"} | {address: f"node{n}" for n, address in NODES.items()}
        (root / "hosts").write_text("".join(f"{address} {name}\n" for address, name in names.items()))
        for name in [
            name for name in os.environ if name.startswith(("RAY_", "AWS_", "MLFLOW_")) or "proxy" in name.lower()
        ]:
            del os.environ[name]
        os.environ.update(
            SHARED_CORES,
            HOME=str(root / "home"),
            PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            RAY_TMPDIR="/mnt",
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=secrets.token_hex(32),
            RAY_USAGE_STATS_ENABLED="0",
            RAY_JOB_STOP_WAIT_TIME_S="60",
            MLFLOW_DISABLE_TELEMETRY="true",
            GLOO_SOCKET_IFNAME="eth0",
            OMP_NUM_THREADS="1",
            AWS_EC2_METADATA_DISABLED="true",
            AWS_ENDPOINT_URL=f"http://{HEAD}:8333",
            AWS_ACCESS_KEY_ID="test",
            AWS_SECRET_ACCESS_KEY="test",
            AWS_DEFAULT_REGION="us-east-1",
            REELCAP_CACHE="/mnt/cache",
        )
        shell(f"""ip link set lo up; ip link add eth0 type bridge; ip link set eth0 address 02:00:00:00:00:01
            ip address add {HEAD}/24 dev eth0; ip link set eth0 up
            mount -t tmpfs ray /mnt; mount --bind {root}/hosts /etc/hosts""")

    def start(self) -> None:
        head = f"""{_RAY_START} --head --node-ip-address {HEAD} --num-cpus 0 --resources '{{"reelcap_reward": 1}}'"""
        self.spawn("head", ["sh", "-c", head])
        wait_for(lambda: listens(6379), "the head")
        for number in NODES:
            self.start_node(number)
        for name in ("head", *(f"node{number}" for number in NODES)):
            log = self.root / f"{name}.log"
            wait_for(lambda log=log: "Ray runtime started" in log.read_text(), name)

    def spawn(self, name: str, command: list[str]) -> subprocess.Popen[bytes]:
        with (self.root / f"{name}.log").open("w") as log:
            environment = os.environ | {"PYTHONUNBUFFERED": "1"}
            return subprocess.Popen(command, stdout=log, stderr=log, stdin=subprocess.DEVNULL, env=environment)

    def start_node(self, number: int) -> None:
        script = f"""until ip link show eth0 2>/dev/null; do sleep 0.05; done
            ip link set lo up; ip link set eth0 address 02:00:00:00:01:0{number}
            ip address add {NODES[number]}/24 dev eth0; ip link set eth0 up; mount -t tmpfs ray /mnt
            {_RAY_START} --address {HEAD}:6379 --node-ip-address {NODES[number]} --num-cpus 1 \
                --resources '{{"reelcap_trainer": 1}}'"""
        node = self._nodes[number] = self.spawn(f"node{number}", ["unshare", *_ISOLATE, "sh", "-ec", script])
        own = Path("/proc/self/ns/net").readlink()
        wait_for(lambda: Path(f"/proc/{node.pid}/ns/net").readlink() != own, "a namespace")
        shell(f"""ip link add node{number} type veth peer name eth0 netns {node.pid}
            ip link set node{number} master eth0 up""")

    def kill_node(self, number: int) -> None:
        """The cable goes first, so that no peer is told, as when a rented machine vanishes."""
        shell(f"ip link delete node{number}")
        self._nodes[number].kill()
        self._nodes[number].wait()

    def repair(self) -> None:
        """Undo any fault, by replacing both nodes."""
        for number, node in self._nodes.items():
            if node.poll() is None:
                self.kill_node(number)
            self.start_node(number)
        time.sleep(_FORGET_NODE_SECONDS)

    def cut_off(self, number: int) -> None:
        chains = "".join(
            f"chain {hook} {{ type filter hook {hook} priority 0; {side} eth0 drop; }}; "
            for hook, side in (("input", "iifname"), ("output", "oifname"))
        )
        self._on_node(number, "nft", f"table inet cut {{ {chains}}}")

    def reconnect(self, number: int) -> None:
        self._on_node(number, "nft", "delete table inet cut")

    def isolate_nodes(self, isolated: bool = True) -> None:
        """Let the nodes reach the head but not each other, or undo that."""
        for number in NODES:
            shell(f"ip link set node{number} type bridge_slave isolated {'on' if isolated else 'off'}")

    def node_of(self, process: int) -> int | None:
        """None for the head."""
        network = Path(f"/proc/{process}/ns/net").readlink()
        on = (number for number, node in self._nodes.items() if Path(f"/proc/{node.pid}/ns/net").readlink() == network)
        return next(on, None)

    def _on_node(self, number: int, *command: str) -> None:
        subprocess.run(["nsenter", "--target", str(self._nodes[number].pid), "--net", *command], check=True)
