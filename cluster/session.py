"""Joining the Ray cluster that the job was submitted to, or starting one that talks only to this machine."""

import logging
import os
import secrets
import signal
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import ray

from reelcap.base.errors import ReelcapError
from reelcap.base.privacy import NO_TELEMETRY
from reelcap.cluster.devices import usable_gpus
from reelcap.cluster.fork_server import fork_server
from reelcap.cluster.plan import WORKER_TUNING
from reelcap.cluster.ray_internals import EMBEDDED_VARIABLES, embedded_node_settings
from reelcap.cluster.setup_worker import SOCKET_VARIABLE

_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
_OBJECT_STORE_BYTES = 512 << 20  # it holds the reward's references and little else, and spills to disk beyond this
_TRAINING_MODULES = ("ray.train", "reelcap.cluster.worker", "torch._dynamo")  # DeepSpeed and optimisers import the last
_embedded_is_open = ContextVar("embedded_is_open", default=False)


def is_embedded() -> bool:
    """Whether the cluster is, or will be, reelcap's own. `ray job submit` sets RAY_ADDRESS."""
    if ray.is_initialized():
        return _embedded_is_open.get()
    return os.environ.get("RAY_ADDRESS", "local") in ("", "local")


def training_session(embedded_cpus: int) -> AbstractContextManager[None]:
    """Return a `ray_session` whose processes are made ready for training."""
    return ray_session(embedded_cpus, _TRAINING_MODULES, WORKER_TUNING)


@contextmanager
def ray_session(
    embedded_cpus: int, preload: Sequence[str] = (), variables: Mapping[str, str] | None = None, store_bytes: int = 0
) -> Iterator[None]:
    """Connect to Ray for the block. A connection that the caller had already opened is used, and left open.

    An embedded cluster on CPUs imports the modules `preload` once for all its processes, under `variables`.
    Its object store gets `store_bytes` more than the usual.
    Raises if RAY_ADDRESS names a cluster that cannot be joined.
    """
    if ray.is_initialized():
        yield
    elif is_embedded():
        with _embedded_cluster(embedded_cpus, preload, variables or {}, store_bytes):
            yield
    else:
        try:
            _init()
        except (ConnectionError, ray.exceptions.AuthenticationError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise ReelcapError(
                f"cannot join the Ray cluster at RAY_ADDRESS={os.environ['RAY_ADDRESS']}: {cause}"
            ) from None
        try:
            yield
        finally:
            ray.shutdown()


def _init(address: str | None = None, **options: Any) -> None:
    """Call `ray.init`, but keep our SIGTERM handler, which saves a checkpoint. Ray's would exit at once."""
    handler = signal.getsignal(signal.SIGTERM)
    ray.init(address, **options, **_QUIET)
    if callable(handler) and signal.getsignal(signal.SIGTERM) is not handler:
        signal.signal(signal.SIGTERM, handler)


@contextmanager
def _embedded_cluster(
    cpus: int, preload: Sequence[str], preload_variables: Mapping[str, str], store_bytes: int
) -> Iterator[None]:
    """Run a one-node cluster that listens on loopback only, and lets in only this process and its children."""
    real_home, gpus = str(Path.home()), usable_gpus()
    forks = bool(preload) and sys.platform == "linux" and not gpus  # neither CUDA nor macOS's libraries survive a fork
    scratch = Path(os.environ.get("RAY_TMPDIR", tempfile.gettempdir()))  # short enough for a socket's path
    scratch.mkdir(parents=True, exist_ok=True)
    variables = {
        **NO_TELEMETRY,
        **EMBEDDED_VARIABLES,
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        # In Ray's usual folder, Ray Train would find the address of the last `ray start`, and connect to it.
        "RAY_TMPDIR": str(scratch / f"reelcap-{os.getuid()}"),
        "PYTHONUSERBASE": site.getuserbase(),
    }
    with (
        tempfile.TemporaryDirectory(prefix="reelcap-", dir=scratch) as home,
        _environment(variables | {SOCKET_VARIABLE: f"{home}/fork"}),
        fork_server(Path(home, "fork"), preload, preload_variables) if forks else nullcontext(),
        embedded_node_settings(forks=forks),
    ):
        # Without this file in its home, Ray's head may ask cloud metadata addresses which cloud it is on.
        (Path(home) / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        try:
            with _environment({"HOME": home}):
                _init(
                    "local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    include_dashboard=False,
                    object_store_memory=_OBJECT_STORE_BYTES + store_bytes,
                    runtime_env={"env_vars": {"HOME": real_home}},
                )
            _embedded_is_open.set(True)
            yield
        finally:
            _embedded_is_open.set(False)
            ray.shutdown()


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set these variables for the block. Those that Ray sets meanwhile stay, which `patch.dict` would undo."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
