"""The cluster files, and a job on an autoscaling cluster that has the node types of ray_config.yaml."""

import json
import os
import shlex
import sys
from pathlib import Path

import yaml
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FAKE_HEAD_NODE_TYPE
from ray.autoscaler._private.util import prepare_config, validate_config

import reelcap
from namespaces import OWN_ADDRESS, run_isolated
from reelcap.cluster.plan import REWARD, TRAINER, NodeType, plan_attached
from reelcap.training.config.loading import load_recipe, parse_overrides
from support import SHORT, as_arguments, history

ROOT = Path(__file__).parents[2]
SCRIPT = f"""
cd "$HOME"
ray start --head --num-cpus 0 --node-ip-address {OWN_ADDRESS} --object-store-memory 200000000 \
    --autoscaling-config ray_bootstrap_config.yaml > /dev/null
export RAY_ADDRESS=http://127.0.0.1:8265
! RAY_AUTH_TOKEN=wrong ray job list > stranger.txt 2>&1
clips=$1; shift
ray job submit --working-dir "{ROOT}/docs/example" -- python -m reelcap train recipe.yaml "$@"
ray job submit -- python -m reelcap shards build "$clips/captions.jsonl" --media "$clips" --out "$HOME/shards" \
    --encoder tiny --frames 3 --clips-per-shard 10 --workers 4
ray list actors --format json > actors.json
ray list nodes --format json > nodes.json
"""


def launcher_file():
    return yaml.safe_load((ROOT / "ray_config.yaml").read_text())


def test_the_launcher_file_is_valid_for_ray():
    config = prepare_config(launcher_file())
    validate_config(config)
    assert config["auth_mode"] == "token" and "--dashboard-host" not in " ".join(config["head_start_ray_commands"])


def test_the_kuberay_job_fits_its_own_nodes():
    spec = yaml.safe_load((ROOT / "docs/rayjob.yaml").read_text())["spec"]
    words, kinds = shlex.split(spec["entrypoint"]), []
    recipe = load_recipe(words[words.index("train") + 1], parse_overrides([word for word in words if "=" in word]))
    for group in spec["rayClusterSpec"]["workerGroupSpecs"]:
        limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
        (own,) = shlex.split(group["rayStartParams"]["resources"])
        resources = {"CPU": limits["cpu"], "GPU": limits.get("nvidia.com/gpu", 0), **json.loads(own)}
        kinds.append(NodeType(resources, group["maxReplicas"]))
    plan = plan_attached(recipe.cluster, [], kinds)
    assert (plan.capacity, plan.gpu, plan.trainer_nodes, plan.reward_nodes) == (plan.max_workers, True, True, True)


def test_a_job_makes_the_autoscaler_start_each_kind_of_node(clips, frame_shards, tmp_path):
    """Ray's own provider for one machine starts them, as processes. The model and the reward are the manual's own."""
    config = prepare_config(launcher_file())
    kinds = config["available_node_types"]
    kinds[FAKE_HEAD_NODE_TYPE] = kinds.pop(config["head_node_type"])
    for name in ("trainer", "reward"):
        kinds[name]["resources"] |= {"CPU": 1, "GPU": 0, "object_store_memory": 100_000_000}
    provider = {"type": "external", "module": "local_nodes.Provider"}
    provider |= {"gcs_address": f"{OWN_ADDRESS}:6379", "launch_multiple": True}
    provider |= {"use_node_id_as_ip": True, "disable_node_updaters": True, "disable_launch_config_check": True}
    config |= {"provider": provider, "head_node_type": FAKE_HEAD_NODE_TYPE, "file_mounts": {}}
    config |= {key: [] for key in config if key.endswith("_commands")}
    # With this file in its home, Ray's head also asks no cloud metadata address.
    (tmp_path / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(config))
    environment = os.environ | {
        "HOME": str(tmp_path),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(Path(__file__).parent),
        "RAY_AUTH_TOKEN": "0" * 32,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_WORKER_NICENESS": "0",
        "GLOO_SOCKET_IFNAME": "own",
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    }
    arguments = "--data", frame_shards, "--out", tmp_path / "run", *as_arguments(SHORT | {"cluster.workers": 2})
    assert "Waiting for nodes" in run_isolated(SCRIPT, clips, *arguments, env=environment).stdout
    assert "AuthenticationError" in (tmp_path / "stranger.txt").read_text()

    actors, nodes = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("actors", "nodes"))
    kind = {node["node_id"]: node["resources_total"].keys() & {TRAINER, REWARD} for node in nodes}
    for name, expected in {"RayTrainWorker": [{TRAINER}] * 2, "RewardActor": [{REWARD}]}.items():
        assert [kind[actor["node_id"]] for actor in actors if actor["class_name"] == name] == expected
    # More builders than the three nodes that training had left.
    assert [actor["class_name"] for actor in actors].count("JobActor") == 4
    assert reelcap.verify_shards(tmp_path / "shards") == reelcap.verify_shards(frame_shards)
    assert [step for step, _ in history(tmp_path / "run", "loss/total")] == list(range(1, 11))
    brevity = history(tmp_path / "run", "reward/my_captioner.brevity")
    assert len(brevity) == 4 and min(value for _, value in brevity) < 0
