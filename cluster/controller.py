"""Ray Train's controller, started before it is needed and ended by force. Ray's public API offers neither."""

from importlib import import_module
from typing import Any

import ray
from ray._private import state
from ray._raylet import PlacementGroupID
from ray.core.generated.gcs_pb2 import PlacementGroupTableData  # type: ignore[attr-defined]
from ray.train.v2._internal import constants
from ray.train.v2._internal.execution.controller import TrainController
from ray.util.placement_group import PlacementGroup, remove_placement_group

from reelcap.cluster import NODE_ID


class Controller(TrainController):
    def __init__(self) -> None:
        import_module("ray.train.torch")

    async def train(self, **settings: Any) -> Any:
        super().__init__(**settings)
        await self.run()
        return self.get_result()


def start_controller() -> Any:
    """On this node. Its process spends seconds on imports, which then do not delay a restart."""
    variables = constants.get_env_vars_to_propagate() | {
        constants.RAY_WARN_BLOCKING_GET_INSIDE_ASYNC_ENV_VAR: "0",
        constants.ENABLE_PREEMPTION_WATCHER_ENV_VAR: "0",  # one more process, whose news nothing here reads
    }
    here = {NODE_ID: ray.get_runtime_context().get_node_id()}
    return ray.remote(num_cpus=0, label_selector=here, runtime_env={"env_vars": variables})(Controller).remote()


def end_controller(controller: Any) -> None:
    """Its workers end with it. Their places, taken or only asked for, would stay reserved until the job ends."""
    ray.kill(controller)
    for row in state.state._connect_and_get_accessor().get_placement_group_table():
        group = PlacementGroupTableData.FromString(row)
        if group.creator_actor_id == controller._actor_id.binary():
            remove_placement_group(PlacementGroup(PlacementGroupID(group.placement_group_id)))
