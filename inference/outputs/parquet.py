"""Captions as a Parquet table."""

from itertools import islice
from typing import IO

import pyarrow
from pyarrow.parquet import ParquetWriter

from reelcap.inference.description import COLUMNS
from reelcap.inference.outputs import Descriptions, OutputFormat, as_utf8

_GROUP_ROWS = 10_000
_TYPES = {
    **dict.fromkeys(("start", "end", "duration", "fps", "confidence"), pyarrow.float64()),
    **dict.fromkeys(("shot", "width", "height"), pyarrow.int32()),
    **dict.fromkeys(("loops", "truncated"), pyarrow.bool_()),
}


def write_parquet(descriptions: Descriptions, file: IO[bytes]) -> None:
    schema = pyarrow.schema((column, _TYPES.get(column, pyarrow.string())) for column in COLUMNS)
    rows = iter(descriptions)
    with ParquetWriter(file, schema) as writer:
        while group := list(islice(rows, _GROUP_ROWS)):
            columns = {column: [as_utf8(getattr(row, column)) for row in group] for column in COLUMNS}
            writer.write_table(pyarrow.table(columns, schema))


PARQUET = OutputFormat(write_parquet, binary=True)
