"""Joining the Ray cluster that the job was submitted to, or starting one that talks only to this machine."""

import logging
import os
import secrets
import signal
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants, services
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from reelcap.base.errors import ReelcapError
from reelcap.base.privacy import NO_TELEMETRY

_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
_OBJECT_STORE_BYTES = 512 << 20  # it holds the reward's references and little else, and spills to disk beyond this
_embedded_is_open = ContextVar("embedded_is_open", default=False)


def is_embedded() -> bool:
    """Whether the cluster is, or will be, reelcap's own. `ray job submit` sets RAY_ADDRESS."""
    if ray.is_initialized():
        return _embedded_is_open.get()
    return os.environ.get("RAY_ADDRESS", "local") in ("", "local")


@contextmanager
def ray_session(embedded_cpus: int) -> Iterator[None]:
    """A connection that the caller had already opened is used, and left open."""
    if ray.is_initialized():
        yield
    elif is_embedded():
        with _embedded_cluster(embedded_cpus):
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
    """Ray makes SIGTERM an exit, which must not replace a handler that saves a checkpoint first."""
    handler = signal.getsignal(signal.SIGTERM)
    ray.init(address, **options, **_QUIET)
    if callable(handler) and signal.getsignal(signal.SIGTERM) is not handler:
        signal.signal(signal.SIGTERM, handler)


@contextmanager
def _embedded_cluster(cpus: int) -> Iterator[None]:
    real_home = str(Path.home())
    settings = NO_TELEMETRY | {
        # Ray calls this switch by the systems that it was made for. Off, every address is the loopback one.
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        # In Ray's usual folder, Ray Train would find the address of the last `ray start`, and connect to it.
        "RAY_TMPDIR": str(Path(os.environ.get("RAY_TMPDIR", tempfile.gettempdir())) / f"reelcap-{os.getuid()}"),
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
        ray_constants.RAY_WORKER_NICENESS: "0",  # at Ray's 15, any other busy program all but stops training
        "PYTHONUSERBASE": site.getuserbase(),
    }
    clusters_enabled, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    with tempfile.TemporaryDirectory(prefix="reelcap-") as private_home, _environment(settings):
        # Without this file in its home, Ray's head asks cloud metadata addresses which cloud it is on.
        (Path(private_home) / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        AuthenticationTokenLoader.instance().reset_cache()
        try:
            with _environment({"HOME": private_home}), _own_process_groups():
                _init(
                    "local",
                    num_cpus=cpus,
                    include_dashboard=False,
                    object_store_memory=_OBJECT_STORE_BYTES,
                    runtime_env={"env_vars": {"HOME": real_home}},
                )
            _embedded_is_open.set(True)
            yield
        finally:
            _embedded_is_open.set(False)
            ray.shutdown()
            ray_constants.ENABLE_RAY_CLUSTER = clusters_enabled
            AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def _own_process_groups() -> Iterator[None]:
    """`timeout` sends SIGTERM to our whole group, which Ray must outlive for a checkpoint. It still dies with us."""
    usual = services.ConsolePopen
    if sys.platform == "linux":  # elsewhere, it is through the group that Ray dies with us
        services.ConsolePopen = partial(usual, process_group=0)  # type: ignore[misc, assignment]
    try:
        yield
    finally:
        services.ConsolePopen = usual  # type: ignore[misc]


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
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
