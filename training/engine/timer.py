"""Where a step's time goes: as metrics and, if the recipe asks, as a profiler trace."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import profiler

from reelcap.base.files import write_file
from reelcap.base.storage import Location
from reelcap.training.config.recipe import ProfileConfig


class StepTimer:
    """A part's time leaves out that of the parts within it."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._open = device, ["other"]
        self.restart()

    def restart(self) -> None:
        self._seconds: dict[str, float] = defaultdict(float)
        self._since = time.perf_counter()

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        self._charge()
        self._open.append(name)
        try:
            with profiler.record_function(name):
                yield
            self._charge()
        finally:
            self._open.pop()

    def lap(self) -> dict[str, float]:
        """The metrics since the last lap or restart."""
        self._charge()
        seconds = self._seconds | {"step": sum(self._seconds.values())}
        self._seconds.clear()
        return {f"time/{name}": value for name, value in seconds.items()}

    def _charge(self) -> None:
        if self._device.type == "cuda":  # or its work would count for whichever part waits next
            torch.cuda.synchronize(self._device)
        before, self._since = self._since, time.perf_counter()
        self._seconds[self._open[-1]] += self._since - before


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
