"""The files that describe a cluster to `ray up` and to KubeRay."""

import json
import shlex
from pathlib import Path

import yaml
from botocore.session import Session
from botocore.validate import validate_parameters
from ray.autoscaler._private.util import prepare_config, validate_config

from reelcap.cluster.plan import NodeType, plan_attached
from reelcap.training.config.loading import load_recipe, parse_overrides

ROOT = Path(__file__).parents[2]


def test_the_launcher_file_is_valid_for_ray():
    config = prepare_config(yaml.safe_load((ROOT / "ray_config.yaml").read_text()))
    validate_config(config)
    assert config["auth_mode"] == "token" and "--dashboard-host" not in " ".join(config["head_start_ray_commands"])


def test_the_launcher_files_nodes_are_valid_for_ec2():
    """Ray's schema leaves `node_config` open, and passes it to this call."""
    request = Session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for node_type in yaml.safe_load((ROOT / "ray_config.yaml").read_text())["available_node_types"].values():
        validate_parameters(node_type["node_config"] | {"MinCount": 1, "MaxCount": 1}, request)


def test_the_kuberay_job_fits_its_own_nodes():
    spec = yaml.safe_load((ROOT / "docs/rayjob.yaml").read_text())["spec"]
    words, kinds = shlex.split(spec["entrypoint"]), []
    recipe = load_recipe(words[words.index("train") + 1], parse_overrides([word for word in words if "=" in word]))
    for group in spec["rayClusterSpec"]["workerGroupSpecs"]:
        limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
        (own,) = shlex.split(group["rayStartParams"]["resources"])
        resources = {"CPU": int(limits["cpu"]), "GPU": int(limits.get("nvidia.com/gpu", 0)), **json.loads(own)}
        kinds.append(NodeType(resources, group["maxReplicas"]))
    plan = plan_attached(recipe.cluster, [], kinds)
    assert (plan.capacity, plan.gpu, plan.trainer_nodes, plan.reward_nodes) == (plan.max_workers, True, True, True)
