from collections import Counter

import numpy as np
import pytest

from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.rewards import CiderReward
from reelcap.training.run.model import trainable_model
from support import CPU, loader, prepare


@pytest.mark.parametrize(("first_odds", "drawn"), [(1, 1), (6, 1), (1e9, 2)])
@pytest.mark.slow
def test_references_are_drawn_by_their_odds_and_never_twice(frame_shards, first_odds, drawn, tmp_path):
    shards = ShardFolder(frame_shards)
    model = trainable_model(prepare(frame_shards, tmp_path, {"data.max_tokens": 64}))
    references, tokenizer = shards.captions("train", "en"), model.processor.tokenizer
    odds = {clip: np.array([first_odds] + [1] * (len(captions) - 1)) for clip, captions in references.items()}
    seen = Counter()
    for batch in loader(shards, model, 23, drawn, weights=lambda _: odds).batches(range(40), 0, 1, CPU):
        rows = batch.references.sentences.lists()
        assert batch.all_references == [references[clip] for clip in batch.ids]
        for at, clip in enumerate(batch.ids):
            known = [tokenizer.encode(caption, 64) for caption in references[clip]]
            chosen = [known.index(row) for row in rows[at * drawn : (at + 1) * drawn]]
            assert len(set(chosen)) == drawn
            seen[chosen[0]] += 1
    expected = np.mean([own[0] / own.sum() for own in odds.values()])
    assert seen[0] / seen.total() == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("power", [1, 2])
def test_each_sample_has_the_odds_of_its_own_consensus(frame_shards, power, tmp_path):
    shards, run = ShardFolder(frame_shards), prepare(frame_shards, tmp_path, {"xe.consensus": power})
    references = shards.captions("train", "en")
    reward, odds = CiderReward(references), run.consensus.weights(run.recipe.xe)
    odds(dict(list(references.items())[3:9]))  # so that some are remembered
    for clip, own in odds(references).items():
        np.testing.assert_array_equal(own, (reward.consensus(clip, references[clip]) + 0.01) ** power)
    assert run.consensus.weights(run.recipe.scst) is None
