from collections import Counter

from prepare_data import multi30k
from reelcap.datasets.annotations import read_references


def test_multi30k_keeps_the_rows_that_have_an_image(tmp_path):
    (texts := tmp_path / "multi30k").mkdir()
    (texts / "train.txt").write_text("".join(f"{number}.jpg\n" for number in range(1010)))
    (texts / "train.en").write_text("a dog\n" * 1010)
    (texts / "train.de").write_text("Hund\n" * 1010)
    (images := tmp_path / "flickr8k/images").mkdir(parents=True)
    for number in range(1003):
        (images / f"{number}_secret.jpg").touch()
    multi30k(tmp_path, tmp_path / "rows.jsonl")
    clips = read_references([tmp_path / "rows.jsonl"])
    assert Counter(clip.split for clip in clips) == {"train": 3, "test": 1000}
    assert (clips[0].media, clips[0].pairs) == ("0_secret.jpg", [{"de": "Hund", "en": "a dog"}])
