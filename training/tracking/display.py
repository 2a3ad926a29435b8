"""What the terminal shows of a run."""

from collections.abc import Sequence
from contextlib import ExitStack

from rich.console import Console

from reelcap.base.terminal import ProgressBar
from reelcap.eval.scores import METRIC_TITLES, READABLE_CIDER
from reelcap.training.run.run import Run
from reelcap.training.tracking.events import Event, Notice, StepEvent, ValidationEvent

SMOOTHING = 0.9


class RunDisplay:
    def __init__(self, console: Console, run: Run) -> None:
        self.console, self.recipe, self.steps = console, run.recipe, run.stage_steps()
        self._open = ExitStack()
        self._stage: str | None = None

    def show(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, StepEvent):
                self._show_step(event)
            elif isinstance(event, Notice):
                self.close()
                self._stage = None  # the next step may be an earlier one
                self.console.print(event.text)
            else:
                self._show_validation(event)

    def close(self) -> None:
        self._open.close()

    def _show_step(self, event: StepEvent) -> None:
        label = "reward" if "reward/mean" in event.metrics else "loss"
        value = event.metrics.get("reward/mean", event.metrics["loss/total"])
        if event.stage != self._stage:
            self._open.close()
            title, steps = self.recipe.stage_title(event.stage), self.steps[event.stage]
            bar = ProgressBar(self.console, title, len(steps), done=event.step - 1 - steps.start)
            self._stage, self._bar, self._smoothed = event.stage, self._open.enter_context(bar), value
        self._smoothed += (1 - SMOOTHING) * (value - self._smoothed)
        self._bar.advance(1, f"{label} {self._smoothed:.3f}")

    def _show_validation(self, event: ValidationEvent) -> None:
        scores = event.validated.scores
        shown = "  ".join(f"{title} {scores[name]:.1f}" for name, title in METRIC_TITLES.items() if name in scores)
        if READABLE_CIDER in scores:
            shown += f"  readable CIDEr {scores[READABLE_CIDER]:.1f}"
        mark = "  (best so far)" if event.is_best else ""
        self.console.print(f"validation at step {event.validated.step}: {shown}{mark}")
