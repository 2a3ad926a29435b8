"""What the first worker tells the driver."""

from dataclasses import dataclass

from reelcap.training.model_folder import Validated


@dataclass(frozen=True)
class Stepped:
    stage: str
    step: int  # counted through all stages, from 1
    metrics: dict[str, float]


@dataclass(frozen=True)
class Example:
    id: str
    caption: str
    references: list[str]


@dataclass(frozen=True)
class Checked:
    validated: Validated
    is_best: bool
    examples: list[Example]


Event = Stepped | Checked
