"""Ray's node provider for one machine, with a folder of uploaded files for each node, as real nodes have.

A node replaces that folder when it first needs it, so a shared one would vanish under the other nodes' processes.
"""

from functools import partial
from unittest.mock import patch
from uuid import uuid4

from ray._private import parameter
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider


class Provider(FakeMultiNodeProvider):
    def create_node_with_resources_and_labels(self, *arguments, **options):
        params = partial(parameter.RayParams, runtime_env_dir_name=uuid4().hex, include_log_monitor=False)
        with self.lock, patch.object(parameter, "RayParams", params):
            return super().create_node_with_resources_and_labels(*arguments, **options)
