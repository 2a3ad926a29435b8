"""What happens in a run, as the first worker tells the driver, and the journal that stores it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from reelcap.base.files import write_file
from reelcap.base.storage import Location
from reelcap.models.card import ValidationResult


@dataclass(frozen=True)
class StepEvent:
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
class ValidationEvent:
    validated: ValidationResult
    is_best: bool
    examples: list[ShownCaption]


@dataclass(frozen=True)
class Notice:
    """From the driver itself, such as the loss of a worker."""

    text: str


Event = StepEvent | ValidationEvent | Notice
_EVENTS: TypeAdapter[list[Event]] = TypeAdapter(list[Event])


class Journal:
    """A file of the events up to each checkpoint, as S3 cannot append. A resume logs those that MLflow never got."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder

    def write(self, step: int, events: Sequence[Event]) -> None:
        write_file(self.folder / f"step-{step:09d}.json", _EVENTS.dump_json(list(events)))

    def until(self, last_step: int) -> list[Event]:
        return list(self.replay(last_step))

    def replay(self, last_step: int) -> Iterator[Event]:
        """Yield the same events with one file in memory at a time."""
        return (event for step, file in self._files() if step <= last_step for event in _read(file) or ())

    def forget_after(self, last_step: int) -> None:
        """These steps are about to be taken again."""
        for step, file in self._files():
            if step > last_step and _read(file) is not None:
                file.unlink()

    def _files(self) -> list[tuple[int, Location]]:
        return sorted((int(file.name[5:14]), file) for file in self.folder.glob(f"step-{'[0-9]' * 9}.json"))


def _read(file: Location) -> list[Event] | None:
    """None if the file is damaged or not a journal's. A gap in the curves is no reason to stop training."""
    try:
        return _EVENTS.validate_json(file.read_bytes())
    except ValidationError:
        return None
