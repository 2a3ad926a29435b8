import pytest


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    """Rows and clips go to disk after the first two. The tests of other folders keep theirs in memory."""
    monkeypatch.setattr("reelcap.datasets.spill.MOST_IN_MEMORY", 2)
    monkeypatch.setattr("reelcap.datasets.shards.related.BATCH_CLIPS", 3)
