"""A job that is submitted to a cluster trains in that cluster."""

import os
import sys
from pathlib import Path

from namespaces import OWN_ADDRESS, run_isolated
from support import SHORT, as_arguments, history

SCRIPT = f"""
echo 'provider: {{type: local}}' > "$HOME/ray_bootstrap_config.yaml"
ray start --head --num-cpus 2 --node-ip-address {OWN_ADDRESS} --object-store-memory 200000000 > /dev/null
ray job submit --address http://127.0.0.1:8265 -- python -m reelcap train dcrl-tiny "$@"
RAY_ADDRESS=http://127.0.0.1:8265 ray list actors --format json
"""


def test_a_submitted_job_uses_the_cluster(frame_shards, tmp_path):
    environment = os.environ | {
        "HOME": str(tmp_path),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "RAY_AUTH_TOKEN": "0" * 32,
        "RAY_USAGE_STATS_ENABLED": "0",
        "GLOO_SOCKET_IFNAME": "own",
    }
    arguments = "--data", frame_shards, "--out", tmp_path / "run", *as_arguments(SHORT | {"cluster.workers": 2})
    printed = run_isolated(SCRIPT, *arguments, env=environment).stdout
    assert printed.count('"class_name": "RayTrainWorker"') == 2 and '"class_name": "RewardActor"' in printed
    assert [step for step, _ in history(tmp_path / "run", "loss/total")] == list(range(1, 11))
