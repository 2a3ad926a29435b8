"""A slot: the resources of one worker on one node, which a job keeps through restarts."""

import os
import time
from collections.abc import Sequence
from typing import Any

import ray
from ray.util.placement_group import placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from reelcap.base.privacy import NO_TELEMETRY
from reelcap.base.torch_settings import TORCH_SETTINGS
from reelcap.cluster import NODE_ID
from reelcap.cluster.devices import SEE_ALL_GPUS
from reelcap.cluster.nodes import reserved
from reelcap.cluster.plan import WORKER_TUNING, Plan
from reelcap.cluster.ray_internals import start_worker
from reelcap.cluster.worker import stand_by

PLACEMENT_SECONDS = 20


class Slot:
    """A placement group of one bundle. It holds a worker and may hold a spare, which has done its imports.

    The two each claim half of the bundle's GPU, so Ray gives both the same one. A spare takes none of its memory.
    """

    def __init__(self, plan: Plan, node: str) -> None:
        self.node, self._plan = node, plan
        self.last_process: int | None = None  # the process id of the worker that it had last
        self._group = placement_group([plan.worker_resources], bundle_label_selector=[{NODE_ID: node}])
        self._requested_at = time.monotonic()
        self._spare: Any = None
        reserved[node].update(plan.worker_resources)

    @property
    def was_taken(self) -> bool:
        """Whether Ray has failed to place it, as when another job got the resources first."""
        is_late = time.monotonic() - self._requested_at > PLACEMENT_SECONDS
        return is_late and placement_group_table(self._group)["state"] != "CREATED"

    def prepare_spare(self, modules: Any, monitor: Any) -> None:
        """Start the worker that follows that of `monitor`. It imports `modules`, a reference to their names."""
        self._spare = self._start_worker()
        self._spare.execute.options(name="SpareWorker").remote(stand_by, [modules], monitor)  # its title in `ps`

    def take_worker(self) -> Any:
        """Return the spare, or else a new worker. The caller must kill it."""
        worker, self._spare = self._spare or self._start_worker(), None
        return worker

    def close(self) -> None:
        if self._spare is not None:
            ray.kill(self._spare)
        remove_placement_group(self._group)
        reserved[self.node].subtract(self._plan.worker_resources)

    def _start_worker(self) -> Any:
        variables = NO_TELEMETRY | WORKER_TUNING | {name: os.getenv(name, on) for name, on in TORCH_SETTINGS.items()}
        variables |= {"OMP_NUM_THREADS": str(self._plan.threads)} | (SEE_ALL_GPUS if self._plan.gpu else {})
        return start_worker(
            variables,
            num_cpus=0,
            num_gpus=0.5 if self._plan.gpu else 0,
            scheduling_strategy=PlacementGroupSchedulingStrategy(self._group, placement_group_bundle_index=0),
        )


class Slots(list[Slot]):
    """The slots of one run."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @property
    def nodes(self) -> list[str]:
        return [slot.node for slot in self]

    def move_to(self, nodes: Sequence[str]) -> None:
        """Hold one slot for each node id. Slots that are already there stay, with their spares."""
        missing = list(nodes)
        for slot in list(self):
            if slot.node in missing and not slot.was_taken:
                missing.remove(slot.node)
            else:
                self.remove(slot)
                slot.close()
        self.extend(Slot(self._plan, node) for node in missing)
