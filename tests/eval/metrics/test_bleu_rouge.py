import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.rouge.rouge import Rouge

from reelcap.eval.metrics.bleu import bleu_from_statistics, bleu_statistics
from reelcap.eval.metrics.rouge import RougeL

# Words that contain one another, and one that the two metrics split differently.
SENTENCES = st.lists(st.sampled_from(["a", "aa", "ab", "b", "a\xa0b"]), max_size=10).map(" ".join)
CORPORA = st.lists(st.tuples(SENTENCES, st.lists(SENTENCES, min_size=1, max_size=4)), min_size=1, max_size=5)


def both_layouts(clips):
    sentences, references = zip(*clips, strict=True)
    return (sentences, references), (dict(enumerate(references)), {row: [s] for row, s in enumerate(sentences)})


@settings(derandomize=True, deadline=None, max_examples=150)
@given(CORPORA)
@example([("a a a a a", ["a a a a", "a a a a a a"]), ("", [""])])
def test_bleu_equals_pycocoevalcap(clips):
    ours, theirs = both_layouts(clips)
    corpus, each = Bleu(4).compute_score(*theirs, verbose=0)
    np.testing.assert_allclose(bleu_from_statistics(bleu_statistics(*ours).sum(axis=0)), corpus, rtol=1e-9)
    np.testing.assert_allclose(bleu_from_statistics(bleu_statistics(*ours)), np.transpose(each), rtol=1e-9)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(CORPORA)
@example([("a b c " * 40 + "d", ["c b a " * 30 + "d"]), ("", [""])])
def test_rouge_l_equals_pycocoevalcap(clips):
    ours, theirs = both_layouts(clips)
    corpus, each = Rouge().compute_score(*theirs)
    scores = RougeL(theirs[0]).score(list(theirs[0]), ours[0])
    np.testing.assert_allclose(scores.mean(), corpus, rtol=1e-9)
    np.testing.assert_allclose(scores, each, rtol=1e-9)
