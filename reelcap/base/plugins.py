"""Users' own models and rewards, named as `module:attribute`."""

import os
import re
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from reelcap.base.errors import ReelcapError

TRUSTED = "REELCAP_IMPORT"
_PATH = re.compile(r"(\w+(?:\.\w+)*):(\w+)")


def is_import_path(name: str) -> bool:
    return bool(_PATH.fullmatch(name))


def import_named(path: str) -> Any:
    """Import a path that the user wrote, looking in the current folder too, as `python -m` does."""
    module, _, attribute = path.partition(":")
    if module not in sys.modules and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return getattr(import_module(module), attribute)
    except Exception as error:  # importing runs the user's code
        raise ReelcapError(
            f"cannot import {path} ({type(error).__name__}: {error}): install its module on every node, or keep it in "
            "the current folder, which a job uploads with --working-dir ."
        ) from None


def import_stored(path: str) -> Any:
    """Import a path that a file names. Raises unless the module is trusted, as the file may be a stranger's."""
    module = path.partition(":")[0]
    if module not in sys.modules and module not in os.environ.get(TRUSTED, "").split(","):
        raise ReelcapError(f"the model's code is in the module {module}: if you trust it, set {TRUSTED}={module}")
    return import_named(path)
