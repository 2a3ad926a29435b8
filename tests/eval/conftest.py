import gzip
import os
import shutil
from pathlib import Path

import pytest


def pytest_itemcollected(item):
    if "java" in item.fixturenames:
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def java():
    path = shutil.which("java")
    if path is None:
        pytest.skip("pycocoevalcap's tokenizer and METEOR need Java")
    return path


@pytest.fixture
def quick_java(java, fake_java, tmp_path):
    """The real JVM, with a paraphrase table that loads at once."""
    table = tmp_path / "paraphrases.gz"
    table.write_bytes(gzip.compress(b"0.5\nmany\na lot of\n"))
    fake_java(f"os.execv({java!r}, [{java!r}, *sys.argv[1:], '-a', {str(table)!r}])")


@pytest.fixture(scope="session")
def outside_data():
    folder = os.environ.get("REELCAP_DATA")
    if not folder:
        pytest.skip("set REELCAP_DATA to the folder of real data")
    return Path(folder)
