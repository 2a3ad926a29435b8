"""Where a step's time goes: as metrics and, if the recipe asks, as a profiler trace."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import profiler

from reelcap.base.files import write_file
from reelcap.base.storage import Location
from reelcap.training.config.recipe import ProfileConfig


class StepTimer:
    """A part's time leaves out that of the parts within it.

    On a GPU the moments are CUDA events, so a part is charged for the work that it queued, and only `lap` waits.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._open = device, ["other"]
        self.restart()

    def restart(self) -> None:
        self._marks: list[tuple[str, Any]] = []  # the part that ran until a moment, and that moment
        self._mark()

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        self._mark()
        self._open.append(name)
        try:
            with profiler.record_function(name):
                yield
            self._mark()
        finally:
            self._open.pop()

    def lap(self) -> dict[str, float]:
        """The metrics since the last lap or restart."""
        self._mark()
        if is_gpu := self._device.type == "cuda":
            self._marks[-1][1].synchronize()
        seconds: dict[str, float] = defaultdict(float)
        for (_, start), (name, end) in pairwise(self._marks):
            seconds[name] += start.elapsed_time(end) / 1000 if is_gpu else end - start
        seconds["step"] = sum(seconds.values())
        del self._marks[:-1]
        return {f"time/{name}": value for name, value in seconds.items()}

    def _mark(self) -> None:
        if self._device.type == "cuda":
            moment = torch.cuda.current_stream(self._device).record_event(torch.cuda.Event(enable_timing=True))
        else:
            moment = time.perf_counter()
        self._marks.append((self._open[-1], moment))


@contextmanager
def tracing(config: ProfileConfig, file: Location | None) -> Iterator[Callable[[], None]]:
    """Profile the steps that the recipe names. Yields what to call after each step."""
    if not config.steps or file is None:
        yield lambda: None
        return

    def write(trace: profiler.profile) -> None:
        with TemporaryDirectory(prefix="reelcap-") as folder:
            trace.export_chrome_trace(f"{folder}/trace.json")
            write_file(file, Path(folder, "trace.json").read_bytes())

    schedule = profiler.schedule(wait=config.after - 1, warmup=1, active=config.steps, repeat=1)
    with profiler.profile(schedule=schedule, on_trace_ready=write, record_shapes=True) as trace:
        yield trace.step
