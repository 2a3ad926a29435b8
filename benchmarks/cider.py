"""Compare the compiled CIDEr-D with pycocoevalcap and with the usual training scorer, on one core.

    python benchmarks/cider.py DATA_FOLDER

DATA_FOLDER holds msrvtt-1k/videodatainfo.json and scores/msrvtt_train_val_videodatainfo.json.gz.
"""

import argparse
import gzip
import json
import math
import pickle
import random
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.cider.cider_scorer import CiderScorer, cook_refs, cook_test

from reelcap.eval.cider import CiderD
from reelcap.eval.rewards import CiderReward
from reelcap.eval.tokenize import tokenize

CLIPS_PER_BATCH = 16
SAMPLES_PER_CLIP = 5
FAST_BATCHES = 500
SLOW_BATCHES = 10

References = dict[str, list[str]]
Batch = tuple[list[str], list[str]]


class TrainingScorer(CiderScorer):
    """pycocoevalcap's own scorer with document frequencies computed once, as self-critical code bases use it."""

    def __init__(self, references: References) -> None:
        super().__init__()
        self.references = references
        self.crefs = [cook_refs(sentences) for sentences in references.values()]
        self.compute_doc_freq()

    def score(self, ids: list[str], sentences: list[str]) -> list[float]:
        self.ctest = [cook_test(sentence) for sentence in sentences]
        self.crefs = [cook_refs(self.references[clip_id]) for clip_id in ids]
        # It takes the corpus size from this list's length, and scores only the entries that have a sentence.
        self.crefs += [[]] * (len(self.references) - len(ids))
        return self.compute_cider()


def read_training_captions(path: Path) -> References:
    with gzip.open(path, "rb") if path.suffix == ".gz" else path.open("rb") as file:
        annotations = json.load(file)
    training = {video["video_id"] for video in annotations["videos"] if video["split"] == "train"}
    captions = defaultdict(list)
    for sentence in annotations["sentences"]:
        if sentence["video_id"] in training:
            captions[sentence["video_id"]].append(sentence["caption"])
    return dict(captions)


def sample_batches(references: References, count: int) -> list[Batch]:
    """Stand in for a model's samples: a reference of the clip with a third of its words drawn at random."""
    rng = random.Random(0)
    clip_ids = list(references)
    frequencies = Counter(word for sentences in references.values() for word in " ".join(sentences).split())
    words = list(frequencies.elements())

    def sample(clip_id: str) -> str:
        reference = rng.choice(references[clip_id]).split()
        return " ".join(rng.choice(words) if rng.random() < 1 / 3 else word for word in reference)

    id_lists = [sorted(rng.sample(clip_ids, CLIPS_PER_BATCH) * SAMPLES_PER_CLIP) for _ in range(count)]
    return [(ids, [sample(clip_id) for clip_id in ids]) for ids in id_lists]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def sentences_per_second(score: Callable[[list[str], list[str]], object], batches: list[Batch]) -> float:
    return sum(len(ids) for ids, _ in batches) / seconds(lambda: [score(*batch) for batch in batches])


def spread(values: list[float]) -> str:
    digits = max(0, 2 - math.floor(math.log10(min(values))))
    return f"{statistics.median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def ratios(numerators: list[float], denominators: list[float]) -> list[float]:
    return [numerator / denominator for numerator, denominator in zip(numerators, denominators, strict=True)]


def compare_scoring(captions: References, references: References, repeats: int) -> None:
    compiled, reward, training = CiderD(references), CiderReward(captions), TrainingScorer(references)
    batches = sample_batches(references, FAST_BATCHES)
    # This also loads the compiled code before any timing.
    np.testing.assert_allclose(compiled.score(*batches[0]), training.score(*batches[0]), atol=1e-6)

    def pycocoevalcap(ids: list[str], sentences: list[str]) -> object:
        candidates = {row: [sentence] for row, sentence in enumerate(sentences)}
        return Cider().compute_score({row: references[clip_id] for row, clip_id in enumerate(ids)}, candidates)

    contenders = {
        "pycocoevalcap": (pycocoevalcap, batches[:SLOW_BATCHES]),
        "training scorer": (training.score, batches[:SLOW_BATCHES]),
        "CiderD": (compiled.score, batches),
        "CiderReward": (lambda ids, sentences: reward(ids, sentences, [True] * len(ids)), batches),
    }
    rates = defaultdict(list)
    for _ in range(repeats):
        for name, (score, work) in contenders.items():
            rates[name].append(sentences_per_second(score, work))

    print(f"  {'':<17}{'sentences/s':<32}{'x pycocoevalcap':<24}x training scorer")
    for name, values in rates.items():
        against = [spread(ratios(values, rates[baseline])) for baseline in ("pycocoevalcap", "training scorer")]
        print(f"  {name:<17}{spread(values):<32}{against[0]:<24}{against[1]}")


def compare_preparation(references: References, repeats: int) -> None:
    ours, theirs = [], []
    for _ in range(repeats):
        ours.append(seconds(lambda: CiderD(references)))
        theirs.append(seconds(lambda: TrainingScorer(references)))
    megabytes = len(pickle.dumps(CiderD(references))) / 1e6
    print(f"  Preparing references: CiderD {spread(ours)} s and {megabytes:.1f} MB,")
    print(f"  pycocoevalcap's counting pass {spread(theirs)} s, ratio {spread(ratios(theirs, ours))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_folder", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()

    print(f"Median (least to most) of {arguments.repeats} repeats. Batches of {CLIPS_PER_BATCH} x {SAMPLES_PER_CLIP}.")
    for name in ("msrvtt-1k/videodatainfo.json", "scores/msrvtt_train_val_videodatainfo.json.gz"):
        captions = read_training_captions(arguments.data_folder / name)
        references = {clip_id: [tokenize(text) for text in texts] for clip_id, texts in captions.items()}
        print(f"\n{name}: {len(references):,} training clips, {sum(map(len, references.values())):,} captions")
        compare_scoring(captions, references, arguments.repeats)
        compare_preparation(references, arguments.repeats)


if __name__ == "__main__":
    main()
