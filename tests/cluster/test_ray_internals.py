"""Ray's private names: all are in one module, and the installed Ray has each of them."""

import ast
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

from reelcap.cluster import ray_internals

MODULE = Path(ray_internals.__file__)
PRIVATE = re.compile(r"\._(?!_)|^ray\.(core|train\.v2)\b")
# Those that the module overrides, patches or reaches through an object, where `ray_names` cannot see them.
MEMBERS = [
    "ray._private.node.Node.start_api_server",
    "ray._private.node.Node.start_log_monitor",
    "ray._private.node.Node.start_monitor",
    "ray._private.ray_constants.ENABLE_RAY_CLUSTER",
    "ray._private.ray_constants.SETUP_WORKER_FILENAME",
    "ray._private.runtime_env.context.RuntimeEnvContext.exec_worker",
    "ray._private.services.ConsolePopen",
    "ray._private.utils.get_dashboard_dependency_error",
    "ray._raylet.AuthenticationTokenLoader.reset_cache",
    "ray.train.torch.TorchTrainer._initialize_and_run_controller",
    "ray.train.v2._internal.execution.callback.WorkerGroupCallback.before_init_train_context",
    "ray.train.v2._internal.execution.controller.TrainController.get_result",
    "ray.train.v2._internal.execution.controller.TrainController.run",
    "ray.train.v2._internal.execution.controller.TrainController.worker_group_cls",
    "ray.train.v2._internal.execution.scaling_policy.FixedScalingPolicy._maybe_send_resource_request",
    "ray.train.v2._internal.execution.scaling_policy.FixedScalingPolicy.after_controller_start",
    "ray.train.v2._internal.execution.worker_group.WorkerGroup._assign_worker_ranks",
    "ray.train.v2._internal.execution.worker_group.WorkerGroup._create_placement_group",
    "ray.train.v2._internal.execution.worker_group.WorkerGroup._create_workers",
    "ray.train.v2._internal.execution.worker_group.worker.RayTrainWorker.execute",
    "ray.train.v2._internal.execution.worker_group.worker.RayTrainWorker.get_metadata",
    "ray.train.v2._internal.execution.worker_group.worker_group.SynchronizationActor",
]


def ray_names(source):
    """The full dotted names that the source imports from Ray, or reads from what it imported."""
    nodes, imported = list(ast.walk(ast.parse(source))), {}
    for node in nodes:
        if isinstance(node, ast.Import):
            imported |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    names = set(imported.values())
    for node in nodes:
        if isinstance(node, ast.Attribute) and re.fullmatch(r"[\w.]+", dotted := ast.unparse(node)):
            first, _, rest = dotted.partition(".")
            names.add(f"{imported.get(first)}.{rest}")
    return {name for name in names if name.startswith("ray.")}


def private_names(source):
    """Ray's private names, and the private attributes of any object but `self` and `os`, which may be Ray's."""
    attributes = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute))
    of_others = (node.attr for node in attributes if ast.unparse(node.value) not in ("self", "os"))
    return {*filter(PRIVATE.search, ray_names(source)), *filter(re.compile(r"_(?!_)|__ray").match, of_others)}


@pytest.mark.slow
def test_ray_has_every_name_that_is_used():
    names = ray_names(MODULE.read_text())
    assert "ray._private.state.actors" in names
    for name in (*names, *MEMBERS):
        pkgutil.resolve_name(name)
    worker = pkgutil.resolve_name("ray.train.v2._internal.execution.worker_group.worker.RayTrainWorker")
    assert "dataset_shard_provider" in inspect.signature(worker.init_train_context).parameters


def test_no_other_module_uses_a_private_name():
    """import-linter lets only this package import Ray."""
    found = {file.name: private_names(file.read_text()) for file in MODULE.parent.rglob("*.py")}
    assert {"_actor_id", "ray._private.services", "ray.train.v2._internal.callbacks.DatasetsCallback"} <= found.pop(
        MODULE.name
    )
    assert {name: names for name, names in found.items() if names} == {}
