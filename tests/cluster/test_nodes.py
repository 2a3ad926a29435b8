"""Choosing nodes when some cannot reach each other."""

import pytest

from reelcap.cluster import nodes
from reelcap.cluster.plan import Plan

CPUS = {"a": 1, "b": 1, "c": 2}


@pytest.mark.parametrize(
    ("held", "cut", "chosen"),
    [
        ("", [], "cca"),
        ("b", [], "bcc"),
        ("ab", ["ab"], "acc"),
        ("abc", ["ca", "bc"], "ab"),
    ],
)
def test_held_slots_come_first_and_no_two_nodes_are_apart(monkeypatch, held, cut, chosen):
    free = {name: {"CPU": cpus - held.count(name)} for name, cpus in CPUS.items()}
    monkeypatch.setattr(nodes, "living_nodes", lambda: {name: {"Resources": {"CPU": n}} for name, n in CPUS.items()})
    monkeypatch.setattr(nodes, "available_resources_per_node", lambda: free)
    cluster = nodes.Nodes(Plan(1, 3, capacity=4, gpu=False, threads=1, embedded=True), [])
    cluster.refresh()
    cluster.keep_apart(map(tuple, cut))
    assert cluster.choose(list(held)) == list(chosen)
