"""A recipe: every setting of a run."""

from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from reelcap.base.plugins import is_import_path
from reelcap.base.settings import Settings, VisualSpec
from reelcap.datasets.media.augment import AugmentConfig
from reelcap.eval.rewards import METRICS, OVERALL_METRICS
from reelcap.models.config import DataConfig
from reelcap.models.decoding.beam import DecodeConfig
from reelcap.models.precision import Precision
from reelcap.models.registry import AnyModelConfig
from reelcap.models.tuning import Tuning
from reelcap.training.config.own_groups import OWN_GROUPS, gather_own_groups

RECIPE_VERSION = 1
STAGE_TITLES = {"xe": "cross-entropy", "scst": "self-critical"}


class PartConfig(Settings):
    tune: Tuning | None = "whole"
    rank: int = Field(16, ge=1, le=1024)
    lr_scale: PositiveFloat = 1.0


class EncoderConfig(PartConfig):
    tune: Tuning | None = None
    lr_scale: PositiveFloat = 0.1


class StageConfig(Settings):
    steps: NonNegativeInt
    batch_clips: PositiveInt = 16
    captions: PositiveInt = 5
    consensus: float = Field(0.0, ge=0, le=10)
    optimizer: Literal["adamw", "sgd"] = "adamw"
    lr: PositiveFloat
    warmup: NonNegativeInt = 0
    decay: Literal["none", "cosine", "steps"] = "none"
    decay_every: PositiveInt = 1000
    decay_factor: float = Field(0.5, gt=0, le=1)
    weight_decay: NonNegativeFloat = 0.0
    beta2: float = Field(0.999, ge=0, lt=1)
    clip_norm: NonNegativeFloat = 5.0
    dropout: bool = True
    validate_every: PositiveInt = 500


class CrossEntropyConfig(StageConfig):
    steps: NonNegativeInt = 1000
    lr: PositiveFloat = 1e-3


class SelfCriticalConfig(StageConfig):
    steps: NonNegativeInt = 0
    captions: PositiveInt = 1
    lr: PositiveFloat = 5e-5
    samples: PositiveInt = 5
    baseline: Literal["others", "greedy"] = "others"
    reward: str | dict[str, float] = "cider"
    normalise: bool = False
    kl: NonNegativeFloat = 0.0

    @property
    def reward_weights(self) -> dict[str, float]:
        """The metrics that count, in the order of METRICS, and then users' own."""
        if self.reward == "overall":
            return dict.fromkeys(OVERALL_METRICS, 1 / len(OVERALL_METRICS))
        weights = {self.reward: 1.0} if isinstance(self.reward, str) else self.reward
        return {
            metric: weights[metric] for metric in (*METRICS, *filter(is_import_path, weights)) if weights.get(metric)
        }

    @model_validator(mode="after")
    def _reward_is_known(self) -> Self:
        weights = self.reward_weights
        unknown = isinstance(self.reward, dict) and [
            key for key in self.reward.keys() - METRICS if not is_import_path(key)
        ]
        if unknown or not weights or min(weights.values()) < 0:
            raise ValueError(
                f"scst.reward is one of {', '.join(METRICS)} and overall, or module:function, or positive weights for "
                "several, such as {cider: 1, bleu4: 0.5}"
            )
        return self

    @model_validator(mode="after")
    def _has_other_samples(self) -> Self:
        if self.baseline == "others" and self.samples < 2:
            raise ValueError("scst.baseline=others needs scst.samples of at least 2; with one, use greedy")
        if self.normalise and self.samples < 2:
            raise ValueError("scst.normalise divides by the spread of a clip's samples: it needs two scst.samples")
        return self


class CheckpointConfig(Settings):
    every: PositiveInt = 200
    keep: PositiveInt = 2


class DeepSpeedConfig(Settings):
    zero: int = Field(0, ge=0, le=3)
    accumulate: PositiveInt = 1
    offload: Literal["none", "optimizer", "all"] = "none"
    checkpoint_activations: bool = False

    @model_validator(mode="after")
    def _offload_has_partitions(self) -> Self:
        if self.zero < (least := {"none": 0, "optimizer": 1, "all": 3}[self.offload]):
            raise ValueError(f"deepspeed.offload={self.offload} needs deepspeed.zero of at least {least}")
        return self


class ClusterConfig(Settings):
    workers: PositiveInt | tuple[PositiveInt, PositiveInt] = 1
    device: Literal["auto", "cpu", "gpu"] = "auto"
    threads: PositiveInt | None = None
    reward_actors: PositiveInt = 1
    lost_after: float = Field(10.0, ge=2)
    restarts: NonNegativeInt = 5

    @property
    def worker_range(self) -> tuple[int, int]:
        return self.workers if isinstance(self.workers, tuple) else (self.workers, self.workers)

    @model_validator(mode="after")
    def _range_is_ordered(self) -> Self:
        if self.worker_range[0] > self.worker_range[1]:
            raise ValueError("cluster.workers is a number, or [fewest, most]")
        return self


class ProfileConfig(Settings):
    steps: int = Field(0, ge=0, le=100)
    after: PositiveInt = 10


class MlflowConfig(Settings):
    uri: str | None = None
    experiment: str = Field("reelcap", min_length=1)
    run_name: str | None = None
    log_model: bool = True


class Recipe(Settings):
    version: int = Field(RECIPE_VERSION, ge=1, le=RECIPE_VERSION)
    seed: int = Field(0, ge=0, lt=2**63)
    precision: Precision = "auto"
    start_from: str | None = None
    data: DataConfig = DataConfig()
    encoder: EncoderConfig = EncoderConfig()
    augment: AugmentConfig = AugmentConfig()
    model: AnyModelConfig
    xe: CrossEntropyConfig = CrossEntropyConfig()
    scst: SelfCriticalConfig = SelfCriticalConfig()
    decode: DecodeConfig = DecodeConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    deepspeed: DeepSpeedConfig = DeepSpeedConfig()
    cluster: ClusterConfig = ClusterConfig()
    mlflow: MlflowConfig = MlflowConfig()
    profile: ProfileConfig = ProfileConfig()
    # The groups that the model declares. In a recipe's text they stand beside the others.
    own_stages: dict[str, StageConfig] = Field(default_factory=dict)
    own_parts: dict[str, PartConfig] = Field(default_factory=dict)

    @property
    def translates(self) -> bool:
        return self.model.translates or (self.model.can_translate and bool(self.data.source_lang))

    def part(self, name: str) -> PartConfig:
        return {"encoder": self.encoder, **self.own_parts}.get(name, PartConfig())

    def tuning(self, part: str, visual: VisualSpec) -> Tuning:
        """Unset, only an encoder that has no pretrained weights trains."""
        is_new = part == "encoder" and visual.store == "frames" and visual.encoder.weights_sha256 is None
        return self.part(part).tune or ("whole" if is_new else "frozen")

    def stages(self) -> dict[str, StageConfig]:
        """The stages that have steps, in order."""
        own = {name: stage for name, stage in self.own_stages.items() if self.model.uses_group(name)}
        return {name: stage for name, stage in (own | {"xe": self.xe, "scst": self.scst}).items() if stage.steps}

    def stage_title(self, name: str) -> str:
        return STAGE_TITLES.get(name) or self.model.own_stages[name].title

    def flat(self) -> dict[str, object]:
        """Every value under its dotted key."""
        flat: dict[str, object] = {}
        for name, value in self.model_dump(mode="json").items():
            flat |= (
                {f"{name}.{key}": inner for key, inner in value.items()} if isinstance(value, dict) else {name: value}
            )
        return flat

    @model_validator(mode="before")
    @classmethod
    def _gather_own_groups(cls, fields: Any) -> Any:
        return gather_own_groups(fields, cls.model_fields.keys() - OWN_GROUPS, PartConfig)

    @model_serializer(mode="wrap")
    def _spread_own_groups(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = serialise(self)
        for kind in OWN_GROUPS:
            fields |= fields.pop(kind)
        return fields

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        model = self.model
        if not self.xe.steps + self.scst.steps:
            raise ValueError("xe.steps and scst.steps are both 0, which leaves nothing to train")
        for name, stage in self.own_stages.items():
            if model.uses_group(name) and not stage.steps and not self.start_from:
                raise ValueError(f"with these model keys, {model.name} needs its {name}, so {name}.steps cannot be 0")
        model.check_data_keys(self.data)
        if not self.translates and not model.uses_media:
            raise ValueError("a model without frames can only translate: set data.source_lang")
        if not self.translates and (self.data.source_lang or self.data.mask_source):
            raise ValueError(
                f"data.source_lang and data.mask_source are for a model that translates, and {model.name} captions"
            )
        workers, passes = self.cluster.worker_range[1], self.deepspeed.accumulate
        for name, stage in self.stages().items():
            if stage.batch_clips < workers * passes:
                over = f" over {passes} passes (deepspeed.accumulate)" if passes > 1 else ""
                raise ValueError(
                    f"{name}.batch_clips is {stage.batch_clips}, too few for {workers} workers to share{over}"
                )
        return self
