"""A row of `reelcap caption`'s output."""

from dataclasses import dataclass, fields
from typing import Any, Self


@dataclass(frozen=True)
class Candidate:
    """One of a clip's best captions. `tokens` gives each token's probability after those before it."""

    caption: str
    score: float  # what beam search ranks by
    tokens: list[tuple[str, float]]


@dataclass(frozen=True)
class Description:
    """The caption of a file or, with `start` and `end` in seconds, of a part of it. Without one, `error` says why."""

    media: str
    caption: str | None = None
    start: float | None = None
    end: float | None = None
    error: str | None = None
    best: list[Candidate] | None = None
    shot: int | None = None  # its number in the video, from 0
    duration: float | None = None
    width: int | None = None
    height: int | None = None
    fps: float | None = None
    confidence: float | None = None  # the geometric mean of the probabilities of the caption's tokens
    loops: bool | None = None
    truncated: bool | None = None
    model: str | None = None
    prompt: str | None = None
    saved_as: str | None = None  # the clip that was written of it

    def failure(self) -> str:
        return f"{self.media}{'' if self.start is None else f' at {self.start:g} s'}: {self.error}"

    def record(self) -> dict[str, Any]:
        """The fields that it has, for JSON."""
        best = list(map(vars, self.best)) if self.best else None
        return {name: value for name, value in (vars(self) | {"best": best}).items() if value is not None}

    @classmethod
    def of_record(cls, record: dict[str, Any]) -> Self:
        if "best" in record:
            record["best"] = [Candidate(**one | {"tokens": list(map(tuple, one["tokens"]))}) for one in record["best"]]
        return cls(**record)


COLUMNS = tuple(field.name for field in fields(Description) if field.name not in ("error", "best"))  # of a table
