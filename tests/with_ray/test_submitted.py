"""Jobs on an autoscaling cluster that has the node types of ray_config.yaml."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch
import yaml
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FAKE_HEAD_NODE_TYPE
from ray.autoscaler._private.util import prepare_config

import reelcap
from namespace_cluster import SHARED_CORES
from namespaces import OWN_ADDRESS, run_isolated
from reelcap.cluster.plan import REWARD, TRAINER
from reelcap.training.run.checkpoints import read_checkpoint
from reelcap.training.tracking.events import StepEvent
from support import SHORT, as_arguments, history, train_here

ROOT = Path(__file__).parents[2]
# Five clips cannot be divided evenly between two workers.
EXACT = SHORT | {"model.dropout": 0, "xe.steps": 20, "xe.validate_every": 10, "checkpoint.keep": 4}
# The second job runs the code that it uploads, as one submitted from a checkout does.
SCRIPT = f"""
cd "$HOME"
ray start --head --num-cpus 0 --node-ip-address {OWN_ADDRESS} --object-store-memory 200000000 \
    --include-log-monitor false --autoscaling-config ray_bootstrap_config.yaml > /dev/null
export RAY_ADDRESS=http://127.0.0.1:8265
! RAY_AUTH_TOKEN=wrong ray job list > stranger.txt 2>&1
clips=$1; shift
ray job submit --working-dir "{ROOT}/docs/example" -- python -m reelcap train recipe.yaml "$@"
ray job submit --working-dir "{ROOT}" -- python -m reelcap shards build "$clips/captions.jsonl" --media "$clips" \
    --out "$HOME/shards" --encoder tiny --frames 3 --clips-per-shard 10 --workers 4
ray list actors --format json > actors.json
ray list nodes --format json > nodes.json
"""


def local_launcher_config():
    """ray_config.yaml, with Ray's own provider for one machine, which starts nodes as processes."""
    config = prepare_config(yaml.safe_load((ROOT / "ray_config.yaml").read_text()))
    types = config["available_node_types"]
    types[FAKE_HEAD_NODE_TYPE] = types.pop(config["head_node_type"])
    for name in ("trainer", "reward"):
        types[name]["resources"] |= {"CPU": 1, "GPU": 0, "object_store_memory": 100_000_000}
    provider = {"type": "external", "module": "local_nodes.Provider"}
    provider |= {"gcs_address": f"{OWN_ADDRESS}:6379", "launch_multiple": True}
    provider |= {"use_node_id_as_ip": True, "disable_node_updaters": True, "disable_launch_config_check": True}
    config |= {"provider": provider, "head_node_type": FAKE_HEAD_NODE_TYPE, "file_mounts": {}}
    return config | {key: [] for key in config if key.endswith("_commands")}


@pytest.fixture(scope="module")
def submitted(clips, frame_shards, tmp_path_factory):
    """The folder in which a training job and a building job have run, and what they printed."""
    home = tmp_path_factory.mktemp("submitted")
    # With this file in its home, Ray's head also asks no cloud metadata address.
    (home / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(local_launcher_config()))
    environment = os.environ | {
        **SHARED_CORES,
        "HOME": str(home),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": f"{Path(__file__).parent}:{ROOT}",
        "RAY_AUTH_TOKEN": "0" * 32,
        "RAY_USAGE_STATS_ENABLED": "0",
        "GLOO_SOCKET_IFNAME": "own",
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    }
    overrides = EXACT | {"cluster.workers": 2, "cluster.reward_actors": 2}
    arguments = "--data", frame_shards, "--out", home / "run", *as_arguments(overrides)
    return home, run_isolated(SCRIPT, clips, *arguments, env=environment).stdout


def listed(home, what):
    return json.loads((home / f"{what}.json").read_text())


def test_a_job_makes_the_autoscaler_start_each_type_of_node(submitted):
    home, printed = submitted
    assert "Waiting for nodes" in printed
    types = {node["node_id"]: node["resources_total"].keys() & {TRAINER, REWARD} for node in listed(home, "nodes")}
    actors = listed(home, "actors")
    for name, expected in {"RayTrainWorker": TRAINER, "RewardActor": REWARD}.items():
        placed = [types[actor["node_id"]] for actor in actors if actor["class_name"] == name and actor["node_id"]]
        assert len(placed) >= 2 and placed == [{expected}] * len(placed)  # a worker may have had a spare


def test_ray_train_starts_no_actor_that_the_job_does_not_use(submitted):
    names = {actor["class_name"] for actor in listed(submitted[0], "actors")}
    ours = {"Controller", "WorkerMonitor", "RewardActor", "JobActor"}
    assert names == {*ours, "JobSupervisor", "RayTrainWorker"}


def test_a_wrong_token_is_refused(submitted):
    assert "AuthenticationError" in (submitted[0] / "stranger.txt").read_text()


def test_the_manuals_own_model_and_reward_train(submitted):
    out = submitted[0] / "run"
    assert [step for step, _ in history(out, "loss/total")] == list(range(1, 25))
    brevity = history(out, "reward/my_captioner.brevity")
    assert len(brevity) == 4 and min(value for _, value in brevity) < 0


def test_two_workers_equal_one(submitted, frame_shards, process_group, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT / "docs/example")
    monkeypatch.setattr(sys, "path", list(sys.path))
    events = train_here(frame_shards, tmp_path, EXACT | {"scst.steps": 0}, recipe="recipe.yaml")
    alone = [event.metrics["loss/total"] for event in events if isinstance(event, StepEvent)]
    out = submitted[0] / "run"
    assert len(alone) == 20 and alone[-1] < 0.8 * alone[0]
    assert [value for _, value in history(out, "loss/total")[:20]] == pytest.approx(alone, abs=1e-4)
    # Adam's steps hide a wrong scale of the gradients; its moments do not.
    moments = (read_checkpoint(folder / "checkpoints/step-000000020", "optimizer") for folder in (out, tmp_path))
    torch.testing.assert_close(*moments, atol=1e-3, rtol=0.01)


def test_building_asks_for_more_nodes_and_gives_the_shards_of_one_process(submitted, frame_shards):
    # More builders than the nodes that training had left.
    assert [actor["class_name"] for actor in listed(submitted[0], "actors")].count("JobActor") == 4
    assert reelcap.verify_shards(submitted[0] / "shards") == reelcap.verify_shards(frame_shards)
