"""The events that lead up to each checkpoint, so that a resume can log those that a stopped driver never saw."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from reelcap.training.events import Event, Stepped

_EVENT: TypeAdapter[Event] = TypeAdapter(Event)


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, events: Sequence[Event]) -> None:
        with self.path.open("ab") as file:
            file.write(b"".join(b"\n" + _EVENT.dump_json(event) for event in events))

    def until(self, last_step: int) -> list[Event]:
        """A step that was taken twice counts as it went the second time."""
        events: dict[tuple[int, type], Event] = {}
        for line in self.path.read_bytes().splitlines() if self.path.exists() else []:
            with suppress(ValidationError):  # a line that a kill cut short; no checkpoint followed it
                event = _EVENT.validate_json(line)
                events[event.step if isinstance(event, Stepped) else event.validated.step, type(event)] = event
        return [event for (step, _), event in events.items() if step <= last_step]
