"""Captions as CSV or TSV, to correct in a spreadsheet and give to `shards build`."""

import csv
from functools import partial
from typing import IO

from reelcap.base.storage.sheets import inert
from reelcap.inference.outputs import Descriptions, OutputFormat


def write_sheet(descriptions: Descriptions, file: IO[str], delimiter: str) -> None:
    file.write("\ufeff")  # the byte order mark tells a spreadsheet that this is UTF-8
    # Quoted, a cell stays whole in a spreadsheet that splits at semicolons too.
    sheet = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    sheet.writerow(("media", "caption", "start", "end"))
    sheet.writerows((inert(row.media, "./"), inert(str(row.caption)), row.start, row.end) for row in descriptions)


CSV = OutputFormat(partial(write_sheet, delimiter=","))
TSV = OutputFormat(partial(write_sheet, delimiter="\t"))
