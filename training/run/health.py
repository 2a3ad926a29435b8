"""Signs that a run is going wrong, or cannot go right, each with what to do about it."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, stdev

from reelcap.eval.warnings import FEW_SCORED_CLIPS, broken_captions
from reelcap.training.config.recipe import Recipe
from reelcap.training.config.sizing import FEW_REWARDED_CLIPS
from reelcap.training.run.statistics import ExampleCounts
from reelcap.training.tracking.events import Event, Notice, StepEvent, ValidationEvent

MANY_PASSES, SAMPLED_MID_PHRASE_SHARE = 200, 0.25
REWARD_STEPS, REWARD_SHARE, REWARD_ERRORS = 25, 0.7, 4


def corpus_warnings(recipe: Recipe, training: ExampleCounts, validation_clips: int) -> Iterator[str]:
    """Yield the warnings that can be given before the first step."""
    if validation_clips < 2:
        yield "the shards have fewer than two validation clips, so the last weights are kept, not the best"
    elif validation_clips < FEW_SCORED_CLIPS:
        yield (
            f"{validation_clips} validation clips are too few for CIDEr, so the choice of the best model is noisy: "
            f"hold out {FEW_SCORED_CLIPS} or more"
        )
    if recipe.scst.steps and {"cider", "smoothed_cider"} & recipe.scst.reward_weights.keys():
        if training.are_alike:
            yield "every training clip has the same captions, so the CIDEr reward is always 0: set scst.steps=0"
        elif training.examples < FEW_REWARDED_CLIPS:
            yield f"{training.examples} training clips are too few for CIDEr as a reward: set scst.steps=0"
    sizes, xe = training.by_references, recipe.xe
    captions = sum(size * count for size, count in sizes.items())
    drawn = xe.steps * xe.batch_clips * fmean([min(xe.captions, size) for size in sizes], list(sizes.values()))
    if drawn > MANY_PASSES * captions:
        remedy = "lower xe.steps"
        if not recipe.start_from:
            remedy += ", or start from a trained model with `train finetune --from MODEL`"
        yield f"the {captions} training captions will be learnt by heart in {drawn / captions:.0f} passes: {remedy}"


class Watchdog:
    """Follows a run's events, and gives each kind of warning once in a stage."""

    def __init__(self, stages: Mapping[str, range], validation_clips: int) -> None:
        self._stages, self._clips = stages, validation_clips
        self._given: set[tuple[str, str]] = set()
        self._rewards: deque[float] = deque(maxlen=REWARD_STEPS)
        self._broken: deque[float] = deque(maxlen=REWARD_STEPS)
        self._best_reward = 0.0

    def watch(self, events: Sequence[Event]) -> list[Notice]:
        notices = []
        for event in events:
            if isinstance(event, Notice):
                continue
            at = event if isinstance(event, StepEvent) else event.validated
            found = self._of_step(event.metrics) if isinstance(event, StepEvent) else self._of_validation(event)
            for kind, text in found.items():
                if (at.stage, kind) not in self._given:
                    self._given.add((at.stage, kind))
                    notices.append(Notice(f"warning: at step {at.step}, {text}"))
        return notices

    def _of_validation(self, event: ValidationEvent) -> dict[str, str]:
        """Every new model starts by writing one broken caption."""
        steps = self._stages[event.validated.stage]
        is_early = event.validated.stage == "xe" and event.validated.step < steps.start + len(steps) / 2
        return {} if is_early else broken_captions(event.validated.scores, self._clips)

    def _of_step(self, metrics: Mapping[str, float]) -> dict[str, str]:
        if "reward/mean" not in metrics:
            return {}
        self._rewards.append(metrics["reward/mean"])
        self._broken.append(metrics["samples/mid_phrase"])
        if len(self._rewards) < REWARD_STEPS:
            return {}
        found, mean, error = {}, fmean(self._rewards), stdev(self._rewards) / REWARD_STEPS**0.5
        self._best_reward = best = max(self._best_reward, mean)
        if not any(self._rewards):
            found["reward"] = f"the reward has been 0 for {REWARD_STEPS} steps, so nothing is learnt: raise xe.steps"
        elif 0 <= mean < REWARD_SHARE * best and best - mean > REWARD_ERRORS * error:
            found["reward"] = f"the reward is collapsing, from {best:.3f} to {mean:.3f}: lower scst.lr"
        if (share := fmean(self._broken)) > SAMPLED_MID_PHRASE_SHARE:
            found["samples"] = f"{share:.0%} of the sampled captions stop mid-phrase: lower scst.lr or scst.steps"
        return found
