import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reelcap.eval.metrics.arrays import HashIndex, sort_hashes
from reelcap.eval.metrics.minimum_risk import Frequencies
from reelcap.eval.metrics.ngrams import hash_words

SPACES = [chr(code) for code in range(sys.maxunicode + 1) if chr(code).isspace()]


@pytest.mark.parametrize("separator", [None, " "])
@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.lists(st.sampled_from([*"ab\0😀\ud800 " * 8, *SPACES]), max_size=12).map("".join), max_size=5))
def test_words_are_pythons_and_only_equal_ones_share_a_hash(separator, sentences):
    words, expected = hash_words(sentences, keep_empty=bool(separator)), [text.split(separator) for text in sentences]
    assert words.lengths.tolist() == [len(own) for own in expected]
    pairs = set(zip((word for own in expected for word in own), words.hashes.tolist(), strict=True))
    assert len(pairs) == len({word for word, _ in pairs}) == len({number for _, number in pairs})


def test_hashes_that_differ_in_their_low_bits_alone_are_sorted_stably_and_found():
    hashes = np.array([2**63 + 1, 5, 2**63, 4, 5, 2**64 - 1, 2**63 + 1], np.uint64)
    ordered, positions = sort_hashes(hashes)
    assert positions.tolist() == [3, 1, 4, 2, 0, 6, 5] and ordered.tolist() == sorted(hashes.tolist())
    asked, held = HashIndex(ordered).find(np.array([5, 6, 2**64 - 1], np.uint64))
    assert (asked.tolist(), held.tolist()) == ([0, 0, 2], [1, 2, 6])


@pytest.mark.parametrize("clips", [0, 1, 30])
def test_stored_frequencies_count_the_clips_that_have_each_ngram(clips):
    rng = np.random.default_rng(0)
    corpus = [[list(rng.choice(["dog", "cat", "x"], rng.integers(7))) for _ in range(n % 4)] for n in range(clips)]
    expected = Counter()
    for own in corpus:
        ended = [[*words, "END"] for words in own]
        expected.update(
            {" ".join(words[at : at + n]) for words in ended for at in range(len(words)) for n in (1, 2, 3, 4)}
        )
    frequencies = Frequencies.count([[" ".join(words) for words in own] for own in corpus], "en")
    assert frequencies.clips == clips
    assert list(frequencies.counts.items()) == sorted((text, count) for text, count in expected.items() if count > 1)
