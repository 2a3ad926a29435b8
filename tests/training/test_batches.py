from collections import Counter

import numpy as np
import pytest

from reelcap.datasets.reader import ShardFolder
from reelcap.training.batches import BatchStream, caption_odds
from support import CPU, prepare


@pytest.mark.parametrize(("first_odds", "drawn"), [(1, 1), (6, 1), (1e9, 2)])
def test_references_are_drawn_by_their_odds_and_never_twice(frame_shards, first_odds, drawn, tmp_path):
    shards = ShardFolder(frame_shards)
    model = prepare(frame_shards, tmp_path, {"data.max_tokens": 64}).new_model()
    references, tokenizer = shards.captions("train", "en"), model.tokenizer
    odds = {clip: np.array([first_odds] + [1] * (len(captions) - 1)) for clip, captions in references.items()}
    seen = Counter()
    for batch in BatchStream(shards, model, 23, drawn, (0,), odds).batches(range(40), 0, 1, CPU):
        rows = batch.references.lists()
        for at, clip in enumerate(batch.ids):
            known = [tokenizer.encode(caption, 64) for caption in references[clip]]
            chosen = [known.index(row) for row in rows[at * drawn : (at + 1) * drawn]]
            assert len(set(chosen)) == drawn
            seen[chosen[0]] += 1
    expected = np.mean([own[0] / own.sum() for own in odds.values()])
    assert seen[0] / seen.total() == pytest.approx(expected, abs=0.05)


def test_the_power_sharpens_the_odds(frame_shards):
    even, plain, sharp = (caption_odds(ShardFolder(frame_shards), "en", power) for power in (0, 1, 2))
    assert even == {} and len(plain) == 23
    for clip, odds in plain.items():
        assert 0 < odds.min() < odds.max()
        np.testing.assert_allclose(sharp[clip], odds**2)
