"""Every private name of Ray that reelcap uses. pyproject.toml caps Ray at the version with which they were tested.

Ray Train and PyTorch take seconds to import, so only the functions that need Ray Train import it.
"""

import os
import runpy
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple
from unittest.mock import Mock, patch

import ray
from ray._private import ray_constants, services, state, utils
from ray._private.node import Node
from ray._private.runtime_env.context import RuntimeEnvContext
from ray._private.workers import setup_worker as rays_setup_worker
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]
from ray.core.generated.common_pb2 import Language  # type: ignore[attr-defined]

from reelcap.base.garbage import postpone_full_collections
from reelcap.cluster import NODE_ID, setup_worker
from reelcap.cluster.liveness import Endpoint

EMBEDDED_VARIABLES = {
    # Ray calls this switch by the systems that it was made for. Off, every address is the loopback one.
    ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
    ray_constants.RAY_WORKER_NICENESS: "0",  # at Ray's 15, any other busy program all but stops training
    "RAY_enable_worker_prestart": "0",  # idle workers lack our runtime environment, so they would never be used
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_register_timeout_seconds": "600",  # the first worker waits for the fork server's imports
    "RAY_enable_metrics_collection": "0",  # there is no dashboard to show metrics or tasks
    "RAY_task_events_report_interval_ms": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
}
_CONTROLLER_VARIABLES = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # how soon a dead worker is noticed
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # one more process, whose reports nothing here reads
    "RAY_WARN_BLOCKING_GET_INSIDE_ASYNC": "0",
}


@contextmanager
def embedded_node_settings(*, forks: bool) -> Iterator[None]:
    """Within the block, `ray.init` starts a node that listens on loopback and takes its token from the environment.

    The node has no dashboard, autoscaler or log monitor, which an embedded cluster does not use. If it `forks`, it
    asks the fork server for its worker processes.
    """
    with ExitStack() as stack:
        if forks:
            stack.enter_context(patch.object(ray_constants, "SETUP_WORKER_FILENAME", setup_worker.__file__))
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        for method in ("start_api_server", "start_monitor", "start_log_monitor"):
            stack.enter_context(patch.object(Node, method, _do_nothing))
        # Ray starts a lighter agent where it finds the dashboard's libraries missing.
        stack.enter_context(patch.object(utils, "get_dashboard_dependency_error", ImportError))
        # `timeout` sends SIGTERM to our whole process group, and Ray must outlive that for a checkpoint. On Linux
        # it still dies with us. Elsewhere it dies only through the group, so it stays there.
        if sys.platform == "linux":
            stack.enter_context(patch.object(services, "ConsolePopen", partial(services.ConsolePopen, process_group=0)))
        tokens = AuthenticationTokenLoader.instance()
        tokens.reset_cache()
        stack.callback(tokens.reset_cache)
        yield


def become_worker(arguments: list[str]) -> None:
    """Do what Ray's own setup_worker.py does with these arguments, but keep this interpreter and its imports."""
    options, command = rays_setup_worker.parser.parse_known_args(arguments)
    context = RuntimeEnvContext.deserialize(options.serialized_runtime_env_context or "{}")
    if context.command_prefix or context.py_executable != sys.executable or command[0].startswith("-"):
        context.exec_worker(command, Language.PYTHON)  # it needs another interpreter, as under `uv run`
    os.environ.update(context.env_vars)
    sys.argv = command
    runpy.run_path(command[0], run_name="__main__")


def available_resources_per_node() -> dict[str, dict[str, float]]:
    """Return the resources that are free on each node, by its id."""
    return state.available_resources_per_node()


class ActorProcess(NamedTuple):
    node: str | None
    pid: int | None
    endpoint: Endpoint | None


def actor_process(actor: Any) -> ActorProcess:
    """Return where an actor runs, as far as Ray knows yet."""
    row = state.actors(actor._actor_id.hex())
    address = row.get("Address", {})
    endpoint = (address["IPAddress"], address["Port"]) if address.get("Port") else None
    return ActorProcess(address.get("NodeID"), row.get("Pid"), endpoint)


def start_worker(variables: Mapping[str, str], **options: Any) -> Any:
    """Start one of Ray Train's worker actors, as its public API cannot do early. `execute` calls a function there."""
    from ray.train.v2._internal.execution.worker_group.worker import RayTrainWorker

    worker = ray.remote(runtime_env={"env_vars": _ray_train_variables() | dict(variables)}, **options)(
        RayTrainWorker
    ).remote()
    worker.execute.remote(postpone_full_collections)  # type: ignore[attr-defined]
    return worker


class Controller:
    """The actor that runs Ray Train's controller. Ray's public API can neither start one early nor kill one."""

    def __init__(self) -> None:
        postpone_full_collections()
        import_module("ray.train")

    async def train(self, actors: Sequence[Any], **settings: Any) -> Any:
        from ray.train.v2._internal.execution.controller import TrainController
        from ray.train.v2._internal.execution.worker_group import worker_group

        controller = TrainController(**_without_helper_actors(settings))
        controller.worker_group_cls = _group_of(actors)
        # This actor serves only `ray.train.report` and barriers, which reelcap does not call. Any handle may stand in.
        stand_in = Mock(**{"options.return_value.remote.return_value": actors[0]})
        with patch.object(worker_group, "SynchronizationActor", stand_in):
            await controller.run()
        return controller.get_result()


def start_controller() -> Any:
    """Start a controller on this node. It does its imports at once, so that a restart need not wait for them."""
    here, variables = {NODE_ID: ray.get_runtime_context().get_node_id()}, _ray_train_variables() | _CONTROLLER_VARIABLES
    return ray.remote(num_cpus=0, label_selector=here, runtime_env={"env_vars": variables})(Controller).remote()


def fit(trainer: Any, controller: Any, workers: Sequence[Any]) -> None:
    """Run a Ray Train trainer under `controller`, on workers from `start_worker`.

    Raises what `trainer.fit` raises, or `RayActorError` if the controller is killed.
    """

    def run_controller(**settings: Any) -> Any:
        return ray.get(controller.train.remote(workers, **settings))

    with patch.object(trainer, "_initialize_and_run_controller", run_controller):
        trainer.fit()


def _ray_train_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith("RAY_TRAIN_")}


def _group_of(actors: Sequence[Any]) -> Any:
    """Return a class of worker group that takes these actors, which have their resources, and starts none."""
    from ray.train.v2._internal.execution.worker_group import Worker, WorkerGroup

    class GivenWorkers(WorkerGroup):
        def _create_placement_group(self, *arguments: Any) -> Any:
            return Mock()

        def _create_workers(self, count: int, group: Any, resources: dict[str, float], **options: Any) -> Any:  # type: ignore[override]
            described = zip(actors, ray.get([actor.get_metadata.remote() for actor in actors]), strict=True)
            return self._assign_worker_ranks([Worker(actor, metadata, resources) for actor, metadata in described])

    return GivenWorkers


def _without_helper_actors(settings: dict[str, Any]) -> dict[str, Any]:
    """Change a controller's settings so that it does not wait for three actors, each of which takes seconds to start.

    One serves Ray Data's datasets, which reelcap does not pass. `Nodes.request_workers` does the work of the
    autoscaling coordinator, and `Slot.close` that of the placement group cleaner.
    """
    from ray.train.v2._internal.callbacks import DatasetsCallback
    from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
    from ray.train.v2._internal.execution.callback import WorkerGroupCallback
    from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy

    class WithoutCoordinator(FixedScalingPolicy):
        after_controller_start = _maybe_send_resource_request = _do_nothing

    class WithoutDatasets(WorkerGroupCallback):
        def before_init_train_context(self, workers: list[Any]) -> dict[str, list[Any]]:
            return {"dataset_shard_provider": [None] * len(workers)}

    unused = (DatasetsCallback, PlacementGroupCleanerCallback)
    callbacks = [callback for callback in settings["callbacks"] if not isinstance(callback, unused)]
    policy = WithoutCoordinator(settings["scaling_policy"].scaling_config)
    return settings | {"callbacks": [*callbacks, WithoutDatasets()], "scaling_policy": policy}


def _do_nothing(*arguments: object, **options: object) -> None:
    pass
