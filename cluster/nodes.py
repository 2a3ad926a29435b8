"""Which nodes can take a worker now. Ray lists a vanished node for up to a minute, so each must answer a probe."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import ray
import yaml
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from reelcap.base.errors import ReelcapError
from reelcap.cluster import NODE_ID
from reelcap.cluster.liveness import Endpoint, ping, unanswered
from reelcap.cluster.plan import NodeType, Plan, plan_attached, plan_embedded
from reelcap.cluster.probe import MarkerFile, probe_node
from reelcap.cluster.ray_internals import available_resources_per_node
from reelcap.cluster.session import is_embedded
from reelcap.training.config.recipe import Recipe

PREFLIGHT_SECONDS, PROBE_AGAIN_SECONDS = 30, 30
# By node, what the slots of this process hold. Ray shows it as free for some seconds more.
reserved: defaultdict[str, Counter[str]] = defaultdict(Counter)


def living_nodes() -> dict[str, dict[str, Any]]:
    return {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}


def raylets() -> dict[str, Endpoint]:
    """Return where each node's raylet listens, by the node's id."""
    return {name: (node["NodeManagerAddress"], node["NodeManagerPort"]) for name, node in living_nodes().items()}


def plan_cluster(recipe: Recipe) -> Plan:
    """Plan a job on the cluster that this process has joined. Raises if the job can never fit."""
    if is_embedded():
        return plan_embedded(recipe.cluster, int(ray.cluster_resources().get("GPU", 0)), recipe.reward_gpus)
    return plan_attached(recipe.cluster, *node_types(), recipe.reward_gpus)


def node_types() -> tuple[list[NodeType], list[NodeType]]:
    """Return the nodes that are there, and those that the autoscaler may keep.

    Ray does not publish the latter, but `ray up` leaves its file on the head.
    """
    file = Path.home() / "ray_bootstrap_config.yaml"
    launcher = (yaml.safe_load(file.read_bytes()) if file.is_file() and not is_embedded() else None) or {}
    scalable = []
    for name, node_type in launcher.get("available_node_types", {}).items():
        heads = 1 if name == launcher.get("head_node_type") else 0
        scalable.append(NodeType(node_type.get("resources", {}), max_count=node_type.get("max_workers", 0) + heads))
    return [NodeType(node["Resources"]) for node in living_nodes().values()], scalable


class Nodes:
    """Probes the nodes that could hold a worker of `plan`, and keeps track of those that have passed."""

    def __init__(self, plan: Plan, markers: Sequence[MarkerFile]) -> None:
        self.plan, self._markers = plan, markers
        self.unfit: set[str] = set()  # these get no more workers of this job
        self._cut_links: dict[tuple[str, str], Any] = {}  # with the task that pings over each
        self._probes: dict[str, Any] = {}  # those without an answer yet
        self._ready: set[str] = set()
        self._refused: dict[str, float] = {}  # when each failed its probe
        self._faults: dict[str, str] = {}
        self._request: PlacementGroup | None = None
        self._request_removed_at = -float("inf")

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
        """Probe new nodes, collect the answers that have arrived, and return the faults that are new."""
        nodes = {
            node_id: node
            for node_id, node in living_nodes().items()
            if self.plan.slots(node["Resources"], free=node["Resources"]) and node_id not in self.unfit
        }
        if self.plan.embedded:
            self._ready = set(nodes)
        self._retry_links()
        now, faults = time.monotonic(), []
        self._ready &= nodes.keys()
        self._probes = {node_id: probe for node_id, probe in self._probes.items() if node_id in nodes}
        self._refused = {node_id: when for node_id, when in self._refused.items() if now - when < PROBE_AGAIN_SECONDS}
        for node_id in nodes.keys() - self._ready - self._probes.keys() - self._refused.keys():
            task = ray.remote(num_cpus=0, label_selector={NODE_ID: node_id})(probe_node)
            self._probes[node_id] = task.remote(self._markers)
        for node_id, probe in list(self._probes.items()):
            if not ray.wait([probe], timeout=0)[0]:
                continue
            del self._probes[node_id]
            try:
                fault = ray.get(probe)
            except (ray.exceptions.RayTaskError, ray.exceptions.RuntimeEnvSetupError) as error:
                fault = f"cannot run reelcap, so install the same version there: {str(error).strip().splitlines()[-1]}"
            except ray.exceptions.RayError:
                continue  # it went away
            if fault is None:
                self._ready.add(node_id)
                continue
            if self._faults.get(node_id) != fault:
                faults.append(f"node {nodes[node_id]['NodeManagerAddress']} {fault}")
            self._faults[node_id], self._refused[node_id] = fault, now
        return faults

    def expect(self, markers: Sequence[MarkerFile]) -> None:
        """Look for these files from here on. Probes that still look for the old ones are sent again."""
        self._markers, self._probes = markers, {}

    def forget_silent(self) -> set[str]:
        """Ping the nodes in use, and return those that do not answer. They must pass a new probe to be used."""
        silent = {*unanswered({name: raylet for name, raylet in raylets().items() if name in self._ready})}
        self._ready -= silent
        return silent

    def keep_apart(self, links: Iterable[tuple[str, str]]) -> None:
        """Use only one node of each pair, until the first can reach the second again."""
        self._cut_links |= dict.fromkeys(links)

    def choose(self, held: Sequence[str]) -> list[str]:
        """Return a node id for each worker that fits, up to the plan's maximum.

        `held` has a node id for each slot that the job has. Those nodes come first, and then the emptiest.
        """
        available, nodes, own, free = available_resources_per_node(), living_nodes(), Counter(held), Counter[str]()
        for node_id in self._ready & nodes.keys():
            total = nodes[node_id]["Resources"]
            left = {
                name: min(amount, total.get(name, 0) - reserved[node_id][name])
                for name, amount in available.get(node_id, {}).items()
            }
            free[node_id] = self.plan.slots(total, left)
        cuts, linked = Counter(node for link in self._cut_links for node in link), list[str]()
        for node_id in sorted(free, key=lambda node: (cuts[node], -own[node], -free[node], node)):
            is_apart = any({(node_id, other), (other, node_id)} & self._cut_links.keys() for other in linked)
            if own[node_id] + free[node_id] and not is_apart:
                linked.append(node_id)
        return [node for counts in (own, free) for node in linked for _ in range(counts[node])][: self.plan.max_workers]

    def request_workers(self, wanted: int) -> None:
        """Ask the autoscaler for room for so many more workers, by a placement group that is removed once placed."""
        if self._request and (
            len(self._request.bundle_specs) != wanted
            or ray.util.placement_group_table(self._request)["state"] == "CREATED"
        ):
            remove_placement_group(self._request)
            self._request, self._request_removed_at = None, time.monotonic()
        if wanted > 0 and not self._request and time.monotonic() - self._request_removed_at > PROBE_AGAIN_SECONDS:
            self._request = placement_group([self.plan.worker_resources] * wanted)

    def _retry_links(self) -> None:
        """Ping over each cut link, and forget those that work again or have lost a node."""
        endpoints = raylets() if self._cut_links else {}
        for (one, other), call in list(self._cut_links.items()):
            if call is not None and not ray.wait([call], timeout=0)[0] and one in endpoints:
                continue
            if not {one, other} <= endpoints.keys() or (call is not None and _succeeded(call)):
                del self._cut_links[one, other]
            else:
                task = ray.remote(num_cpus=0, label_selector={NODE_ID: one})(ping)
                self._cut_links[one, other] = task.remote(endpoints[other])


def _succeeded(call: Any) -> bool:
    try:
        return ray.get(call)
    except ray.exceptions.RayError:
        return False
