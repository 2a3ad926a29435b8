from collections import Counter
from itertools import product

import pytest
import torch

from reelcap.models.batch import Sentences
from reelcap.models.decoding.beam import DecodeConfig
from reelcap.models.decoding.sampling import multinomial
from support import all_sentences, generate, one_clip, random_visuals, search, tiny_model

END = 3
pytestmark = pytest.mark.usefixtures("either_arithmetic")


def sharp_model(words, seed):
    """Large weights make the next word depend strongly on the clip and on the words before."""
    model = tiny_model(words=words, seed=seed).eval().requires_grad_(False)
    for weight in model.parameters():
        weight.normal_(std=0.8 if weight.ndim > 1 else 0.1)
    return model


def totals(model, visuals, sentences):
    """Whole-sentence scores for one clip. They use neither `step` nor `reorder` on a running state."""
    memory = model.encode(visuals)
    state = model.start(memory, torch.zeros(len(sentences), dtype=torch.long))
    return model.score(memory, state, Sentences.pad(sentences)).sum(1).tolist()


def ranked(scored, penalty):
    return sorted(((total / len(sentence) ** penalty, sentence) for total, sentence in scored), reverse=True)


def slow_beam(model, visuals, width, penalty, max_tokens):
    """One clip, every prefix scored from its start, and no early stop."""
    live, finished = [(0.0, [])], []
    for _ in range(max_tokens):
        longer = [[*prefix, token] for _, prefix in live for token in range(END, model.vocabulary.size)]
        best_first = sorted(zip(totals(model, visuals, longer), longer, strict=True), reverse=True)
        finished += [entry for entry in best_first[:width] if entry[1][-1] == END]
        live = [entry for entry in best_first if entry[1][-1] != END][:width]
    return ranked(finished + live, penalty)


def assert_same(found, expected):
    assert [hypothesis.tokens for hypothesis in found] == [sentence for _, sentence in expected]
    assert [hypothesis.score for hypothesis in found] == pytest.approx([score for score, _ in expected], abs=1e-4)


@pytest.mark.parametrize(("seed", "width", "penalty"), list(product(range(3), (1, 2, 5, 12), (0.0, 1.0))))
@pytest.mark.slow
def test_batched_beam_equals_a_slow_search_of_one_clip(seed, width, penalty):
    model, visuals = sharp_model(6, seed), random_visuals([4, 1, 3, 4, 2], seed)
    for best in {1, width}:
        found = search(model, model.encode(visuals), DecodeConfig(beam=width, length_penalty=penalty), 7, best)
        for clip, hypotheses in enumerate(found):
            assert_same(hypotheses, slow_beam(model, one_clip(visuals, clip), width, penalty, 7)[:best])


@pytest.mark.parametrize(("seed", "penalty"), list(product(range(3), (0.0, 0.7))))
def test_a_beam_that_prunes_nothing_equals_exhaustive_search(seed, penalty):
    model, visuals, sentences = sharp_model(3, seed), random_visuals([3, 2, 3], seed), all_sentences(3, 4)
    for best in (1, 10):
        found = search(model, model.encode(visuals), DecodeConfig(beam=4 * 3**3, length_penalty=penalty), 4, best)
        for clip, hypotheses in enumerate(found):
            scored = zip(totals(model, one_clip(visuals, clip), sentences), sentences, strict=True)
            assert_same(hypotheses, ranked(scored, penalty)[:best])


def test_greedy_takes_the_best_word_each_time():
    model, visuals = sharp_model(4, seed=1), random_visuals([3] * 8)
    memory = model.encode(visuals)
    written = generate(model, memory, torch.arange(8), 6).lists()
    assert len({len(sentence) for sentence in written}) > 1  # rows left the batch at different times
    for clip, sentence in enumerate(written):
        for length in range(len(sentence)):
            options = [[*sentence[:length], token] for token in range(END, 8)]
            assert (
                max(zip(totals(model, one_clip(visuals, clip), options), options, strict=True))[1]
                == sentence[: length + 1]
            )


def test_samples_follow_the_scored_distribution():
    model, visuals, sentences, draws = tiny_model(words=2).eval(), random_visuals([3]), all_sentences(2, 3), 20_000
    memory = model.encode(visuals)
    drawn = generate(model, memory, torch.zeros(draws, dtype=torch.long), 3, multinomial)
    counts = Counter(map(tuple, drawn.lists()))
    assert set(counts) <= set(map(tuple, sentences))
    expected = draws * torch.tensor(totals(model, visuals, sentences)).exp()
    observed = torch.tensor([counts[tuple(sentence)] for sentence in sentences])
    assert ((observed - expected) ** 2 / expected).sum() < 36  # chi-squared, 14 degrees of freedom, p = 0.001
