import random

from reelcap.base.storage.cache import Cache


def get(cache, key, fetched, size=100):
    content = key.encode().ljust(size)
    return cache.get(key, lambda: fetched.append(key) or content, lambda data: data == content) == content


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_it_stays_within_its_limit_and_keeps_what_is_used(tmp_path):
    cache, fetched, rng = Cache(tmp_path, 5000), [], random.Random(0)
    for number in range(150):
        assert get(cache, "favourite", fetched) and get(cache, str(number), fetched, rng.choice([10, 100, 200, 9000]))
        assert sum(path.stat().st_size for path in files(tmp_path)) <= 5000
    assert fetched.count("favourite") == 1 and len(files(tmp_path)) > 10


def test_a_damaged_entry_is_fetched_again_and_damage_is_never_kept(tmp_path):
    cache, fetched = Cache(tmp_path, 5000), []
    assert cache.get("bad", lambda: b"cut", lambda data: False) is None and files(tmp_path) == []
    get(cache, "a", fetched)
    files(tmp_path)[0].write_bytes(b"cut")
    assert get(cache, "a", fetched) and get(cache, "a", fetched) and fetched == ["a", "a"]


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    assert get(Cache(tmp_path / "file", 5000), "a", [])
