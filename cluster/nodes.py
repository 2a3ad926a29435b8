"""Which nodes can take a worker now. Ray lists a vanished node for up to a minute, so each must answer a probe."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
import yaml
from ray._private import state
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from reelcap.base.errors import ReelcapError
from reelcap.cluster import NODE_ID
from reelcap.cluster.plan import NodeKind, Plan, plan_attached, plan_embedded
from reelcap.cluster.probe import Witness, find_fault
from reelcap.cluster.session import is_embedded
from reelcap.training.config.recipe import ClusterConfig

PREFLIGHT_SECONDS, PROBE_AGAIN_SECONDS = 30, 30
# By node, what the runs of this process have taken. Ray shows it as free for some seconds more.
_taken: defaultdict[str, Counter[str]] = defaultdict(Counter)


def living_nodes() -> dict[str, dict[str, Any]]:
    return {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}


def plan_cluster(config: ClusterConfig) -> Plan:
    if is_embedded():
        return plan_embedded(config, int(ray.cluster_resources().get("GPU", 0)))
    return plan_attached(config, *node_kinds())


def node_kinds() -> tuple[list[NodeKind], list[NodeKind]]:
    """The nodes that are there, and those that the autoscaler may keep.

    Ray does not publish the latter, but `ray up` leaves its file on the head.
    """
    file = Path.home() / "ray_bootstrap_config.yaml"
    launcher = (yaml.safe_load(file.read_bytes()) if file.is_file() and not is_embedded() else None) or {}
    scalable = [
        NodeKind(kind.get("resources", {}), kind.get("max_workers", 0) + (name == launcher.get("head_node_type")))
        for name, kind in launcher.get("available_node_types", {}).items()
    ]
    return [NodeKind(node["Resources"]) for node in living_nodes().values()], scalable


class Nodes:
    def __init__(self, plan: Plan, witnesses: Sequence[Witness]) -> None:
        self.plan, self.witnesses = plan, witnesses
        self._probes: dict[str, Any] = {}  # those without an answer yet
        self._ready: set[str] = set()
        self._refused: dict[str, float] = {}  # and when
        self._faults: dict[str, str] = {}
        self._request: PlacementGroup | None = None
        self._asked_at = -float("inf")

    def preflight(self) -> None:
        """Raise if a node that could hold a worker cannot do the job. One that is slow to answer may join later."""
        deadline = time.monotonic() + PREFLIGHT_SECONDS
        faults = self.refresh()
        while not faults and self._probes and time.monotonic() < deadline:
            ray.wait(list(self._probes.values()), timeout=1)
            faults = self.refresh()
        if faults:
            raise ReelcapError(faults[0])

    def refresh(self) -> list[str]:
        """Probe new nodes, and take in answers. Returns the faults that are new."""
        nodes = {key: node for key, node in living_nodes().items() if self.plan.room(*[node["Resources"]] * 2)}
        if self.plan.embedded:
            self._ready = set(nodes)
        now, faults = time.monotonic(), []
        self._ready &= nodes.keys()
        self._probes = {key: probe for key, probe in self._probes.items() if key in nodes}
        self._refused = {key: when for key, when in self._refused.items() if now - when < PROBE_AGAIN_SECONDS}
        for key in nodes.keys() - self._ready - self._probes.keys() - self._refused.keys():
            task = ray.remote(num_cpus=0, label_selector={NODE_ID: key})(find_fault)
            self._probes[key] = task.remote(self.witnesses)
        for key, probe in list(self._probes.items()):
            if not ray.wait([probe], timeout=0)[0]:
                continue
            del self._probes[key]
            try:
                fault = ray.get(probe)
            except (ray.exceptions.RayTaskError, ray.exceptions.RuntimeEnvSetupError) as error:
                fault = f"cannot run reelcap, so install the same version there: {str(error).strip().splitlines()[-1]}"
            except ray.exceptions.RayError:
                continue  # it went away
            if fault is None:
                self._ready.add(key)
                continue
            if self._faults.get(key) != fault:
                faults.append(f"node {nodes[key]['NodeManagerAddress']} {fault}")
            self._faults[key], self._refused[key] = fault, now
        return faults

    def doubt(self) -> None:
        """After a failure, every node must answer again."""
        self._ready.clear()

    def seats(self) -> list[str]:
        """A node for each further worker that fits, up to the most that the job wants."""
        free, nodes = state.available_resources_per_node(), living_nodes()
        ready = sorted(self._ready & nodes.keys())
        rooms = {}
        for key in ready:
            whole = nodes[key]["Resources"]
            left = {
                name: min(amount, whole.get(name, 0) - _taken[key][name]) for name, amount in free.get(key, {}).items()
            }
            rooms[key] = self.plan.room(whole, left)
        return [key for key in sorted(rooms, key=lambda key: -rooms[key]) for _ in range(rooms[key])][: self.plan.most]

    @contextmanager
    def taking(self, seats: Sequence[str]) -> Iterator[None]:
        for key in seats:
            _taken[key].update(self.plan.demand)
        try:
            yield
        finally:
            for key in seats:
                _taken[key].subtract(self.plan.demand)

    def ask_for(self, wanted: int) -> None:
        """Show an autoscaler the demand for so many more, as a placement group that is given up once it is placed."""
        if self._request and (
            len(self._request.bundle_specs) != wanted
            or ray.util.placement_group_table(self._request)["state"] == "CREATED"
        ):
            remove_placement_group(self._request)
            self._request, self._asked_at = None, time.monotonic()
        if wanted > 0 and not self._request and time.monotonic() - self._asked_at > PROBE_AGAIN_SECONDS:
            self._request = placement_group([self.plan.demand] * wanted)
