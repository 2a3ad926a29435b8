import os
import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def java():
    path = shutil.which("java")
    if path is None:
        pytest.skip("pycocoevalcap's tokenizer and METEOR need Java")
    return path


@pytest.fixture(scope="session")
def outside_data():
    folder = os.environ.get("REELCAP_DATA")
    if not folder:
        pytest.skip("set REELCAP_DATA to the folder of real data")
    return Path(folder)
