"""Every private name of Ray that reelcap uses. pyproject.toml caps Ray at the version with which they were tested.

Ray Train and PyTorch take seconds to import, so only the functions that need Ray Train import it.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants, services, state
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader, PlacementGroupID  # type: ignore[attr-defined]
from ray.core.generated.gcs_pb2 import PlacementGroupTableData  # type: ignore[attr-defined]
from ray.util.placement_group import PlacementGroup, remove_placement_group

from reelcap.base.garbage import postpone_full_collections
from reelcap.cluster import NODE_ID

EMBEDDED_VARIABLES = {
    # Ray calls this switch by the systems that it was made for. Off, every address is the loopback one.
    ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
    ray_constants.RAY_WORKER_NICENESS: "0",  # at Ray's 15, any other busy program all but stops training
    "RAY_enable_worker_prestart": "0",  # idle workers lack our runtime environment, so they would never be used
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_metrics_collection": "0",  # there is no dashboard to show metrics or tasks
    "RAY_task_events_report_interval_ms": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
}


@contextmanager
def embedded_node_settings() -> Iterator[None]:
    """Within the block, `ray.init` starts a node that listens on loopback and takes its token from the environment.

    The node has no dashboard, autoscaler or log monitor, which an embedded cluster does not use.
    """
    with ExitStack() as stack:
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        for method in ("start_api_server", "start_monitor", "start_log_monitor"):
            stack.enter_context(patch.object(Node, method, _do_nothing))
        # `timeout` sends SIGTERM to our whole process group, and Ray must outlive that for a checkpoint. On Linux
        # it still dies with us. Elsewhere it dies only through the group, so it stays there.
        if sys.platform == "linux":
            stack.enter_context(patch.object(services, "ConsolePopen", partial(services.ConsolePopen, process_group=0)))
        tokens = AuthenticationTokenLoader.instance()
        tokens.reset_cache()
        stack.callback(tokens.reset_cache)
        yield


def available_resources_per_node() -> dict[str, dict[str, float]]:
    """Return the resources that are free on each node, by its id."""
    return state.available_resources_per_node()


class Controller:
    """The actor that runs Ray Train's controller. Ray's public API can neither start one early nor kill one."""

    def __init__(self, preload: str) -> None:
        postpone_full_collections()
        import_module(preload)

    async def train(self, **settings: Any) -> Any:
        from ray.train.v2._internal.execution.controller import TrainController

        controller = TrainController(**_without_helper_actors(settings))
        await controller.run()
        return controller.get_result()


def start_controller(preload: str) -> Any:
    """Start a controller on this node. It imports the module `preload` at once, so that a restart need not wait."""
    from ray.train.v2._internal import constants

    variables = constants.get_env_vars_to_propagate() | {
        constants.RAY_WARN_BLOCKING_GET_INSIDE_ASYNC_ENV_VAR: "0",
        constants.ENABLE_PREEMPTION_WATCHER_ENV_VAR: "0",  # one more process, whose reports nothing here reads
    }
    here = {NODE_ID: ray.get_runtime_context().get_node_id()}
    return ray.remote(num_cpus=0, label_selector=here, runtime_env={"env_vars": variables})(Controller).remote(preload)


def fit(trainer: Any, controller: Any) -> None:
    """Run a Ray Train trainer under `controller`.

    Raises what `trainer.fit` raises, or `RayActorError` if the controller is killed.
    """

    def run_controller(**settings: Any) -> Any:
        return ray.get(controller.train.remote(**settings))

    with patch.object(trainer, "_initialize_and_run_controller", run_controller):
        trainer.fit()


def kill_controller(controller: Any) -> None:
    """Kill a controller and its workers, and remove its placement groups, which would last as long as the job."""
    ray.kill(controller)
    for row in state.state._connect_and_get_accessor().get_placement_group_table():
        group = PlacementGroupTableData.FromString(row)
        if group.creator_actor_id == controller._actor_id.binary():
            remove_placement_group(PlacementGroup(PlacementGroupID(group.placement_group_id)))


def _without_helper_actors(settings: dict[str, Any]) -> dict[str, Any]:
    """Change a controller's settings so that it does not wait for three actors, each of which takes seconds to start.

    One serves Ray Data's datasets, which reelcap does not pass. `Nodes.request_workers` does the work of the
    autoscaling coordinator, and `kill_controller` that of the placement group cleaner.
    """
    from ray.train.v2._internal.callbacks import DatasetsCallback
    from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
    from ray.train.v2._internal.execution.callback import WorkerGroupCallback
    from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy

    class WithoutCoordinator(FixedScalingPolicy):
        after_controller_start = _maybe_send_resource_request = _do_nothing

    class WithoutDatasets(WorkerGroupCallback):
        def before_init_train_context(self, workers: list[Any]) -> dict[str, list[Any]]:
            for worker in workers:
                worker.execute_async(postpone_full_collections)  # this is our last turn before PyTorch's import
            return {"dataset_shard_provider": [None] * len(workers)}

    unused = (DatasetsCallback, PlacementGroupCleanerCallback)
    callbacks = [callback for callback in settings["callbacks"] if not isinstance(callback, unused)]
    policy = WithoutCoordinator(settings["scaling_policy"].scaling_config)
    return settings | {"callbacks": [*callbacks, WithoutDatasets()], "scaling_policy": policy}


def _do_nothing(*arguments: object, **options: object) -> None:
    pass
