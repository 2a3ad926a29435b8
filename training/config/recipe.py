"""A recipe: every setting of a run."""

from os.path import expanduser
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializerFunctionWrapHandler,
    field_validator,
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
JudgedScore = Literal["clip_score", "ref_clip_score", "self_retrieval", "fluency"]


class PartConfig(Settings):
    tune: Tuning | None = Field("whole", description="Which weights train")
    rank: int = Field(16, ge=1, le=1024, description="LoRA's rank")
    lr_scale: PositiveFloat = Field(1.0, description="The part's share of the learning rate")


class EncoderConfig(PartConfig):
    tune: Tuning | None = Field(None, description="Unset, only an encoder with no pretrained weights trains")
    lr_scale: PositiveFloat = Field(0.1, description="Its share of the learning rate. At 1 the encoder can collapse")


class StageConfig(Settings):
    steps: NonNegativeInt = Field(description="Optimiser steps. 0 skips the stage")
    batch_clips: PositiveInt = Field(16, description="The global batch size, in clips")
    captions: PositiveInt = Field(5, description="References drawn for each clip. The reward uses them all")
    consensus: float = Field(0.0, ge=0, le=10, description="How strongly typical references are favoured")
    optimizer: Literal["adamw", "sgd"] = Field("adamw", description="The optimiser")
    lr: PositiveFloat = Field(description="The peak learning rate")
    warmup: NonNegativeInt = Field(0, description="Steps of linear warm-up")
    decay: Literal["none", "cosine", "steps"] = Field("none", description="The learning rate's schedule")
    decay_every: PositiveInt = Field(1000, description="With `steps`, the steps between decays")
    decay_factor: float = Field(0.5, gt=0, le=1, description="With `steps`, the factor of each decay")
    weight_decay: NonNegativeFloat = Field(0.0, description="Weight decay, on matrices only")
    beta2: float = Field(0.999, ge=0, lt=1, description="AdamW's β2. Short runs learn faster at 0.95")
    clip_norm: NonNegativeFloat = Field(5.0, description="The largest gradient norm. 0 turns clipping off")
    dropout: bool = Field(True, description="Whether `model.dropout` applies")
    validate_every: PositiveInt = Field(500, description="Steps between validations. The last step is validated too")
    epochs: PositiveFloat | None = Field(
        None, description="Passes over the clips; `steps` overrides it. Sizes unset batches, warm-up and validations"
    )
    max_steps: PositiveInt = Field(100_000, description="The most steps that `epochs` may come to")
    max_batch_clips: PositiveInt = Field(16, description="The largest batch that `epochs` may choose")

    @property
    def is_unsized(self) -> bool:
        return self.epochs is not None and "steps" not in self.model_fields_set


class CrossEntropyConfig(StageConfig):
    steps: NonNegativeInt = 1000
    lr: PositiveFloat = 1e-3


class SelfCriticalConfig(StageConfig):
    steps: NonNegativeInt = 0
    captions: PositiveInt = 1
    lr: PositiveFloat = 5e-5
    samples: PositiveInt = Field(5, description="Sentences sampled for each clip")
    baseline: Literal["others", "greedy"] = Field("others", description="`greedy` costs one more decoding pass")
    reward: str | dict[str, float] = Field("cider", description="A reward's name, or weights by name")
    normalise: bool = Field(False, description="Divide a clip's advantages by its rewards' standard deviation")
    kl: NonNegativeFloat = Field(0.0, description="The KL penalty's weight. Each worker then holds a second model")
    cross_entropy: NonNegativeFloat = Field(0.0, description="The weight of cross-entropy on `captions` references")
    stock_penalty: NonNegativeFloat = Field(0.0, description="The weight of a penalty on overused pairs of words")
    grounding: NonNegativeFloat = Field(0.0, description="The reward for words that the picture accounts for")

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


class JudgesConfig(Settings):
    scores: tuple[JudgedScore, ...] = Field((), description="Scores that validation logs, beside those in the reward")
    clip_model: str | None = Field(None, description="A SigLIP or CLIP model. Unset, SigLIP base, which knows English")
    fluency_model: str | None = Field(None, description="A language model. Unset, DistilGPT2, which knows English")

    @field_validator("scores", mode="before")
    @classmethod
    def _one_or_several(cls, scores: Any) -> Any:
        return [name.strip() for name in scores.split(",")] if isinstance(scores, str) else scores

    @field_validator("clip_model", "fluency_model")
    @classmethod
    def _folder_from_anywhere(cls, name: str | None) -> str | None:
        """Workers run in another folder."""
        return str(folder.absolute()) if name and (folder := Path(expanduser(name))).is_dir() else name  # noqa: PTH111


class CheckpointConfig(Settings):
    every: PositiveInt = Field(200, description="Steps between checkpoints. Each validation saves one too")
    keep: PositiveInt = Field(2, description="How many checkpoints are kept")


class DeepSpeedConfig(Settings):
    zero: int = Field(0, ge=0, le=3, description="The ZeRO stage")
    accumulate: PositiveInt = Field(1, description="Gradient accumulation: the passes that a batch is split into")
    offload: Literal["none", "optimizer", "all"] = Field("none", description="What ZeRO keeps in CPU memory")
    checkpoint_activations: bool = Field(False, description="Recompute activations in the backward pass")

    @model_validator(mode="after")
    def _offload_has_partitions(self) -> Self:
        if self.zero < (least := {"none": 0, "optimizer": 1, "all": 3}[self.offload]):
            raise ValueError(f"deepspeed.offload={self.offload} needs deepspeed.zero of at least {least}")
        return self


class ClusterConfig(Settings):
    workers: PositiveInt | tuple[PositiveInt, PositiveInt] = Field(1, description="A number, or `[fewest, most]`")
    device: Literal["auto", "cpu", "gpu"] = Field("auto", description="`auto` gives each worker a GPU if there are any")
    threads: PositiveInt | None = Field(None, description="Threads in a worker: by default its share, or 1 in a job")
    reward_actors: PositiveInt = Field(1, description="Processes that compute rewards")
    reward_device: Literal["cpu", "gpu"] = Field("cpu", description="`gpu` gives each of them a GPU of its own")
    lost_after: float = Field(5.0, ge=2, description="Seconds without an answer before a worker counts as lost")
    restarts: NonNegativeInt = Field(5, description="The most restarts in a row with no new checkpoint")

    @property
    def worker_range(self) -> tuple[int, int]:
        return self.workers if isinstance(self.workers, tuple) else (self.workers, self.workers)

    @model_validator(mode="after")
    def _range_is_ordered(self) -> Self:
        if self.worker_range[0] > self.worker_range[1]:
            raise ValueError("cluster.workers is a number, or [fewest, most]")
        return self


class ProfileConfig(Settings):
    steps: int = Field(0, ge=0, le=100, description="Steps of each stage to trace")
    after: PositiveInt = Field(10, description="Steps to skip before the trace")


class MlflowConfig(Settings):
    uri: str | None = Field(None, description="The tracking store. Unset, `MLFLOW_TRACKING_URI` or a local `mlflow.db`")
    experiment: str = Field("reelcap", min_length=1, description="The experiment's name")
    run_name: str | None = Field(None, description="Unset, the names of the recipe and the output folder")
    log_model: bool = Field(True, description="Log the best model as an MLflow model")


class Recipe(Settings):
    version: int = Field(RECIPE_VERSION, ge=1, le=RECIPE_VERSION, description="The recipe format")
    seed: int = Field(0, ge=0, lt=2**63, description="Seeds the weights, sample order, dropout and sampling")
    precision: Precision = Field("auto", description="`auto` is bf16 if the hardware has it, or else fp32")
    start_from: str | None = Field(None, description="A model folder to fine-tune. `--from` sets it")
    validate_first: bool = Field(False, description="Validate before the first step, and keep that model if it is best")
    keep_by: Literal["cider", "readable_cider"] = Field("cider", description="Which score picks the kept model")
    data: DataConfig = DataConfig()
    encoder: EncoderConfig = EncoderConfig()
    augment: AugmentConfig = AugmentConfig()
    model: AnyModelConfig
    xe: CrossEntropyConfig = CrossEntropyConfig()
    scst: SelfCriticalConfig = SelfCriticalConfig()
    judges: JudgesConfig = JudgesConfig()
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

    @property
    def judged_rewards(self) -> list[str]:
        """The rewards that need a pretrained model."""
        return [name for name in self.scst.reward_weights if self.scst.steps and name in get_args(JudgedScore)]

    @property
    def judged_scores(self) -> set[str]:
        return {*self.judged_rewards, *self.judges.scores}

    @property
    def reward_gpus(self) -> int:
        return self.cluster.reward_actors if self.scst.steps and self.cluster.reward_device == "gpu" else 0

    def part(self, name: str) -> PartConfig:
        return {"encoder": self.encoder, **self.own_parts}.get(name, PartConfig())

    def tuning(self, part: str, visual: VisualSpec) -> Tuning:
        """Unset, only an encoder that has no pretrained weights trains."""
        is_new = (
            part == "encoder"
            and visual.store == "frames"
            and not (visual.encoder.weights_sha256 or visual.encoder.revision)
        )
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
        if not (self.xe.steps or self.scst.steps or self.scst.is_unsized):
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
            will_be_sized = name in ("xe", "scst") and stage.epochs and "batch_clips" not in stage.model_fields_set
            if stage.batch_clips < workers * passes and not will_be_sized:
                over = f" over {passes} passes (deepspeed.accumulate)" if passes > 1 else ""
                raise ValueError(
                    f"{name}.batch_clips is {stage.batch_clips}, too few for {workers} workers to share{over}"
                )
        return self
