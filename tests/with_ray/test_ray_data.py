"""`caption` and `evaluate` on Ray Data give what one process does. benchmarks/faults.py kills a node under them."""

import json
import sys

import reelcap
from namespaces import run_isolated

PROGRAM = """
import json, sys, reelcap
from reelcap.cluster.session import ray_session
model, shards, out, *media = sys.argv[1:]
with ray_session(2, ["ray.data", "reelcap.api.captioning", "reelcap.api.evaluation"]):
    reelcap.caption_archive(model, media, out=out, window=0.5, workers=2)
    print(json.dumps(reelcap.evaluate(model, data=shards, shuffle=True, workers=2, meteor=False).captions))
"""


def test_two_workers_write_the_rows_of_one_process(model_folder, feature_shards, clips, film, tmp_path):
    (tmp_path / "empty.mp4").touch()
    media = [film, tmp_path / "empty.mp4", *sorted(clips.glob("*.mp4"))]
    arguments = model_folder, feature_shards, tmp_path / "spread.csv", *media
    printed = run_isolated('exec "$@"', sys.executable, "-c", PROGRAM, *arguments).stdout
    summary = reelcap.caption_archive(model_folder, media, out=tmp_path / "alone.csv", window=0.5)
    assert (summary.rows, summary.failed) == (18 + 34 * 3, 1)
    for ending in ("csv", "csv.failures.jsonl"):
        assert (tmp_path / f"spread.{ending}").read_bytes() == (tmp_path / f"alone.{ending}").read_bytes()
    assert (
        json.loads(printed) == reelcap.evaluate(model_folder, data=feature_shards, shuffle=True, meteor=False).captions
    )
