"""JSON files that say what a folder is, and carry a format version."""

import json
from typing import ClassVar, Self

from pydantic import BaseModel, ValidationError

from reelcap.base.errors import ReelcapError
from reelcap.base.files.atomic import staged_file
from reelcap.base.storage import Location
from reelcap.base.storage.folders import MARK


class DamagedDocument(ReelcapError):
    """A document is missing or unreadable, as opposed to out of reach, or from a later release."""


class Document(BaseModel):
    """A JSON file that says what a folder is. Readers refuse a version newer than `VERSION`."""

    FILE: ClassVar[str]
    KIND: ClassVar[str]
    VERSION: ClassVar[int] = 1

    @classmethod
    def load(cls, folder: Location) -> Self:
        """Read the folder's document. Raises DamagedDocument, or ReelcapError if a later release wrote it."""
        path = folder / cls.FILE
        if not path.is_file():
            cause = f"it has no {cls.FILE}" if folder.exists() else "it does not exist"
            raise DamagedDocument(f"{folder} is not a {cls.KIND}: {cause}")
        try:
            fields = json.loads(path.read_bytes())
            if (version := fields["format_version"]) > cls.VERSION:
                raise ReelcapError(f"{path} has format version {version}, above {cls.VERSION}: upgrade reelcap")
            return cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            raise DamagedDocument(f"{path} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
        except (ValueError, KeyError, TypeError):
            raise DamagedDocument(f"{path} is damaged, or was not written by reelcap") from None

    def save(self, folder: Location) -> None:
        fields = {"format_version": self.VERSION, **MARK, **self.model_dump(mode="json")}
        with staged_file(folder / self.FILE) as scratch:
            scratch.write_text(json.dumps(fields, indent=1, ensure_ascii=False), encoding="utf-8")
