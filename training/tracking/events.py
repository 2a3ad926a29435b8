"""What happens in a run, as the first worker tells the driver."""

from dataclasses import dataclass

from reelcap.models.card import Validated


@dataclass(frozen=True)
class Stepped:
    stage: str
    step: int  # counted through all stages, from 1
    metrics: dict[str, float]
    digest: int = 0  # of the ids of its clips, the same for any number of workers


@dataclass(frozen=True)
class ShownCaption:
    id: str
    caption: str
    references: list[str]


@dataclass(frozen=True)
class Checked:
    validated: Validated
    is_best: bool
    examples: list[ShownCaption]


@dataclass(frozen=True)
class Notice:
    """From the driver itself, such as the loss of a worker."""

    text: str


Event = Stepped | Checked | Notice
