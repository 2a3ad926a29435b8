"""What became of each row of the annotations."""

from dataclasses import dataclass

from reelcap.datasets.clips import Clip


@dataclass(frozen=True, slots=True)
class LeftOut:
    """A row that is in no clip."""

    place: str  # such as "captions.csv, line 7"
    id: str  # of the clip that it names, or empty
    reason: str  # a few words, the same for all rows of its kind
    detail: str = ""  # the value at fault, and the remedy
    malformed: bool = False  # it could not be read, as opposed to being blank or not asked for

    def __str__(self) -> str:
        return f"{self.place}: {self.detail or self.reason}"


@dataclass(frozen=True)
class Annotations:
    """The clips of some annotation files. Each of the `rows_read` is either in `rows` or in `left_out`."""

    clips: list[Clip]
    rows_read: int
    rows: dict[str, list[str]]  # by clip id, the place of each of its rows
    left_out: list[LeftOut]
