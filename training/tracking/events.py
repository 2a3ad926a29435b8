"""What happens in a run, as the first worker tells the driver."""

from dataclasses import dataclass

from reelcap.inference.model_folder import Validated


@dataclass(frozen=True)
class Stepped:
    stage: str
    step: int  # counted through all stages, from 1
    metrics: dict[str, float]
    digest: int = 0  # of the ids of its clips, the same for any number of workers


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


@dataclass(frozen=True)
class Notice:
    """From the driver itself, such as the loss of a worker."""

    text: str


Event = Stepped | Checked | Notice
