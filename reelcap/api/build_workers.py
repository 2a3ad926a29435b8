"""What a build takes from the layers above `datasets`: its encoders, and Ray actors."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from reelcap.base.settings import VisualSpec
from reelcap.base.storage import Location
from reelcap.datasets.shards.pipeline import FanOut
from reelcap.datasets.shards.samples import Extractors
from reelcap.inference.media_reader import Encoders, as_extractors, load_extractors
from reelcap.models.precision import best_device

GPU_BATCH_FRAMES, CPU_BATCH_FRAMES = 256, 8


def node_extractors(loaded: Encoders, visual: VisualSpec, folder: Location) -> tuple[Extractors, int]:
    """Return this node's extractors and their batch size. Unless `loaded`, they are read from `folder`."""
    device = best_device()
    extractors = as_extractors(loaded, device) if loaded else load_extractors(visual, folder, device)
    return extractors, GPU_BATCH_FRAMES if device.type == "cuda" else CPU_BATCH_FRAMES


@contextmanager
def ray_fan_out(workers: int | None) -> Iterator[FanOut | None]:
    """Yield a way to run jobs on Ray actors if `workers` is given, or in a submitted job. Ray starts on first use."""
    with ExitStack() as cluster:

        def run(load: Callable[[], Any], jobs: Mapping[Any, Any], finished: Callable[[Any, Any], None]) -> None:
            from reelcap.cluster.fanout import fan_out, fan_out_session

            cluster.enter_context(fan_out_session(workers))  # so that later calls share it
            fan_out(load, jobs, workers, finished)

        yield run if workers or os.environ.get("RAY_ADDRESS", "local") not in ("", "local") else None
