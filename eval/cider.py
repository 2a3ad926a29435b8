"""CIDEr-D against fixed references, with a compiled inner loop."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import numba
import numpy as np

from reelcap.base.errors import ReelcapError
from reelcap.eval.metrics.ngrams import LENGTH_SIGMA, MAX_ORDER, changes, count_ngrams, number_words, split_words

if TYPE_CHECKING:
    from reelcap.eval.metrics.frequencies import Frequencies


class CiderD:
    """Scores sentences on pycocoevalcap's 0 to 10 scale, with document frequencies fixed from `references`.

    `references` maps a clip's id to its tokenised sentences. Clips without any are left out. Scoring changes
    nothing in the object, so threads can share it, and processes can share its arrays.
    """

    def __init__(self, references: Mapping[str, Sequence[str]], frequencies: "Frequencies | None" = None) -> None:
        """With `frequencies` of another corpus, a sentence that is scored must also be among the references."""
        clips = {clip_id: sentences for clip_id, sentences in references.items() if sentences}
        if not clips:
            raise ReelcapError("CIDEr-D needs at least one clip with a reference caption.")
        words, word_offsets = split_words(chain.from_iterable(clips.values()))
        self._clip_numbers = {clip_id: number for number, clip_id in enumerate(clips)}
        numbers, self._word_numbers = number_words(words)
        clip_offsets = _offsets([len(sentences) for sentences in clips.values()])
        given = None if frequencies is None else partial(_given_idf, frequencies, words)
        self._index = _build_index(numbers, word_offsets, clip_offsets, len(self._word_numbers), given)
        self._freeze()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._freeze()

    def score(self, ids: Sequence[str], sentences: Sequence[str]) -> np.ndarray:
        """Score each tokenised sentence against the references of the clip at the same place in `ids`."""
        if len(ids) != len(sentences):
            raise ValueError(f"{len(ids)} ids were given for {len(sentences)} sentences")
        try:
            clips = np.fromiter(map(self._clip_numbers.__getitem__, ids), np.int64, len(ids))
        except KeyError as error:
            raise ReelcapError(f"Clip {error} has no reference captions to score against.") from None
        words, word_offsets = split_words(sentences)
        scores = np.empty(len(ids))
        _score_sentences(self._index, clips, self._number_words(words), word_offsets, scores)
        return scores

    def _number_words(self, words: list[str]) -> np.ndarray:
        """Unseen words get negative numbers that tell them apart and last for this call only."""
        numbers = np.fromiter(map(self._word_numbers.get, words, repeat(-1)), np.int64, len(words))
        unseen: dict[str, int] = {}
        for position in (numbers < 0).nonzero()[0].tolist():
            numbers[position] = unseen.setdefault(words[position], -1 - len(unseen))
        return numbers

    def _freeze(self) -> None:
        # Shared arrays are read-only, and Numba would compile a second copy of the loop for writable ones.
        for array in self._index:
            array.flags.writeable = False


class _Index(NamedTuple):
    """The references' n-grams as a trie, and for each clip a posting for each n-gram of each of its references.

    Nodes are numbered order by order, and a word's number is its unigram's node. Item i of an `_offsets` array
    and the next bound the range that belongs to i.
    """

    child_offsets: np.ndarray  # [nodes + 1] nodes that extend this one by a word
    last_words: np.ndarray  # [nodes] ascending among siblings
    idf: np.ndarray  # [nodes]
    posting_offsets: np.ndarray  # [clips + 1] kept together, so that scoring a clip reads little memory
    posting_nodes: np.ndarray  # [postings] ascending within a clip
    posting_references: np.ndarray  # [postings]
    posting_counts: np.ndarray  # [postings] occurrences in that reference
    clip_offsets: np.ndarray  # [clips + 1] references of a clip
    bigram_counts: np.ndarray  # [references] the length that the penalty compares
    inverse_norms: np.ndarray  # [references, MAX_ORDER] 0 where the vector is 0


def _offsets(sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def _given_idf(frequencies: "Frequencies", words: list[str], starts: np.ndarray, length: int) -> np.ndarray:
    counts = [frequencies.counts.get(" ".join(words[at : at + length]), 1) for at in starts.tolist()]
    return np.log(frequencies.clips / np.array(counts, float))


def _build_index(
    words: np.ndarray,
    word_offsets: np.ndarray,
    clip_offsets: np.ndarray,
    vocabulary_size: int,
    given_idf: Callable[[np.ndarray, int], np.ndarray] | None,
) -> _Index:
    lengths = np.diff(word_offsets)
    reference_total, clip_total = len(lengths), len(clip_offsets) - 1
    clip_of_reference = np.repeat(np.arange(clip_total), np.diff(clip_offsets))

    norms = np.zeros((reference_total, MAX_ORDER))
    last_words: list[np.ndarray] = []
    child_counts, idfs, nodes, holders, occurrences = [], [], [], [], []
    node_total, gram_at = 0, words.copy()
    for order, (starts, numbers, gram, reference, counts) in enumerate(count_ngrams(words, word_offsets)):
        examples = starts[changes(numbers)]
        last_word = words[examples + order]
        if order > 0:
            child_counts.append(np.bincount(gram_at[examples], minlength=len(last_words[-1])))
            gram_at[starts] = numbers
        if given_idf:
            idf = given_idf(examples, order + 1)
        else:
            idf = np.log(clip_total / np.bincount(gram[changes(gram, clip_of_reference[reference])]))
        norms[:, order] = np.sqrt(np.bincount(reference, (counts * idf[gram]) ** 2, reference_total))

        nodes.append(node_total + gram)
        node_total += len(last_word)
        holders.append(reference)
        occurrences.append(counts)
        last_words.append(last_word)
        idfs.append(idf)
    child_counts.append(np.zeros_like(last_word))

    posting_references = np.concatenate(holders, dtype=np.int32)
    # NumPy sorts 16-bit keys in linear time.
    posting_clips = clip_of_reference.astype(np.min_scalar_type(clip_total))[posting_references]
    by_clip = np.argsort(posting_clips, kind="stable")

    return _Index(
        child_offsets=vocabulary_size + _offsets(np.concatenate(child_counts)),
        last_words=np.concatenate(last_words, dtype=np.int32),
        idf=np.concatenate(idfs),
        posting_offsets=_offsets(np.bincount(posting_clips, minlength=clip_total)),
        posting_nodes=np.concatenate(nodes, dtype=np.int32)[by_clip],
        posting_references=posting_references[by_clip],
        posting_counts=np.concatenate(occurrences, dtype=np.int32)[by_clip],
        clip_offsets=clip_offsets,
        bigram_counts=np.maximum(lengths - 1, 0),
        inverse_norms=np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0),
    )


@numba.njit(cache=True, nogil=True)
def _score_sentences(
    index: _Index, clips: np.ndarray, words: np.ndarray, word_offsets: np.ndarray, scores: np.ndarray
) -> None:
    unseen_idf = np.log(len(index.clip_offsets) - 1)
    most_references = 0
    for clip in clips:
        most_references = max(most_references, index.clip_offsets[clip + 1] - index.clip_offsets[clip])
    overlaps = np.zeros((most_references, MAX_ORDER))
    squared_norms = np.zeros(MAX_ORDER)
    counts = np.zeros(MAX_ORDER)

    for row, clip in enumerate(clips):
        begin, end = word_offsets[row], word_offsets[row + 1]
        first_reference, end_reference = index.clip_offsets[clip], index.clip_offsets[clip + 1]
        first_posting, end_posting = index.posting_offsets[clip], index.posting_offsets[clip + 1]
        overlaps[:] = 0.0
        squared_norms[:] = 0.0

        for start in range(begin, end):
            orders_done = _count_grams(words, begin, start, end, counts)
            node = words[start]
            for order in range(min(MAX_ORDER, end - start)):
                if order > 0 and node >= 0:
                    end_child = index.child_offsets[node + 1]
                    word = words[start + order]
                    child = _lower_bound(index.last_words, index.child_offsets[node], end_child, word)
                    node = child if child < end_child and index.last_words[child] == word else -1
                if order < orders_done:
                    continue
                idf = index.idf[node] if node >= 0 else unseen_idf
                squared_norms[order] += (counts[order] * idf) ** 2
                if node < 0 or idf == 0.0:
                    continue
                posting = _lower_bound(index.posting_nodes, first_posting, end_posting, node)
                while posting < end_posting and index.posting_nodes[posting] == node:
                    count = index.posting_counts[posting]
                    overlap = min(counts[order], count) * count * idf * idf
                    overlaps[index.posting_references[posting] - first_reference, order] += overlap
                    posting += 1

        total = 0.0
        for reference in range(first_reference, end_reference):
            similarity = 0.0
            for order in range(MAX_ORDER):
                overlap = overlaps[reference - first_reference, order]
                if overlap > 0.0:
                    similarity += overlap * index.inverse_norms[reference, order] / np.sqrt(squared_norms[order])
            gap = max(end - begin - 1, 0) - index.bigram_counts[reference]
            total += similarity * np.exp(-gap * gap / (2 * LENGTH_SIGMA**2))
        scores[row] = 10 * total / (MAX_ORDER * (end_reference - first_reference))


@numba.njit(cache=True, nogil=True)
def _count_grams(words: np.ndarray, begin: int, start: int, end: int, counts: np.ndarray) -> int:
    """Count, in the sentence `words[begin:end]`, the n-gram of each order that begins at `start`.

    Returns how many of those orders also begin at an earlier position, where they were already handled.
    """
    counts[:] = 0.0
    orders_done = 0
    for other in range(begin, end):
        shared = 0
        limit = min(MAX_ORDER, end - max(start, other))
        while shared < limit and words[start + shared] == words[other + shared]:
            counts[shared] += 1.0
            shared += 1
        if other < start:
            orders_done = max(orders_done, shared)
    return orders_done


@numba.njit(cache=True, nogil=True)
def _lower_bound(values: np.ndarray, low: int, high: int, target: int) -> int:
    """The first position in the ascending `values[low:high]` whose value is at least `target`, or `high`."""
    # Written without a branch on the comparison, which the processor could not predict.
    size = high - low
    while size > 0:
        half = size >> 1
        low += (values[low + half] < target) * (size - half)
        size = half
    return low
