"""Time CIDEr-D on one core beside pycocoevalcap and the usual training scorer, and watch the actors' memory.

    python benchmarks/cider.py DATA_FOLDER

DATA_FOLDER holds msrvtt-1k/videodatainfo.json and scores/msrvtt_train_val_videodatainfo.json.gz.
"""

import argparse
import gzip
import json
import random
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import psutil
import ray
from pycocoevalcap.cider.cider import Cider

from plain.training import TrainingScorer
from reelcap.cluster.rewards import RewardPool
from reelcap.cluster.session import ray_session
from reelcap.eval.cider import CiderD
from reelcap.eval.rewards import Rewards
from reelcap.eval.rewards.statistics import RewardStatistics
from reelcap.eval.text.tokenize import tokenize
from timing import header, in_turns, ratios, row, spread

CLIPS_PER_BATCH, SAMPLES_PER_CLIP = 16, 5
BATCH = CLIPS_PER_BATCH * SAMPLES_PER_CLIP
FAST_BATCHES, SLOW_BATCHES = 500, 10

References = dict[str, list[str]]
Batch = tuple[list[str], list[str]]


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


def compare_scoring(captions: References, references: References, repeats: int) -> None:
    cider, training = CiderD(references), TrainingScorer(references)
    statistics, batches = RewardStatistics.in_memory(captions.values(), "en"), sample_batches(references, FAST_BATCHES)
    reward = Rewards(statistics, ["cider"])

    def ask(ids: list[str], sentences: list[str]) -> object:
        return reward(ids, sentences, [True] * len(ids), [captions[clip_id] for clip_id in ids])

    ask(*batches[0])  # it compiles
    np.testing.assert_allclose(cider.score(*batches[0]), training.score(*batches[0]), atol=1e-6)

    def pycocoevalcap(ids: list[str], sentences: list[str]) -> object:
        candidates = {row: [sentence] for row, sentence in enumerate(sentences)}
        return Cider().compute_score({row: references[clip_id] for row, clip_id in enumerate(ids)}, candidates)

    scorers = {
        "pycocoevalcap": (pycocoevalcap, batches[:SLOW_BATCHES]),
        "The training scorer": (training.score, batches[:SLOW_BATCHES]),
        "`CiderD`, from tokens": (cider.score, batches),
        "An actor's reward, from raw text": (ask, batches),
    }
    times = in_turns({name: partial(score_all, *scorer) for name, scorer in scorers.items()}, repeats)
    rates = {name: [BATCH * len(scorers[name][1]) / taken for taken in times[name]] for name in scorers}
    header("Scorer", "Sentences a second", "Times pycocoevalcap", "Times the training scorer")
    for name, values in rates.items():
        row(name, spread(values), *(spread(ratios(values, rates[baseline])) for baseline in list(rates)[:2]))


def score_all(score: Callable[[list[str], list[str]], object], batches: list[Batch]) -> None:
    for batch in batches:
        score(*batch)


def compare_preparation(captions: References, references: References, repeats: int) -> None:
    contenders = {
        "pycocoevalcap's counting pass, from tokens": lambda: TrainingScorer(references),
        "`CiderD`, from tokens": lambda: CiderD(references),
        "The rewards' statistics, from raw text": lambda: RewardStatistics.in_memory(captions.values(), "en"),
    }
    times = in_turns(contenders, repeats)
    header("Preparing the references", "Seconds", "Times as fast")
    for name, values in times.items():
        row(name, spread(values), spread(ratios(next(iter(times.values())), values)))


def watch_actors(captions: References, references: References, sentences: int) -> None:
    """Each sentence has a word that no other has, which a scorer that remembers n-grams would keep."""
    reward = Rewards(RewardStatistics.in_memory(captions.values(), "en"), ["cider"])
    batches = sample_batches(references, FAST_BATCHES)
    new_words = map("".join, product(ascii_lowercase, repeat=6))
    header(f"Sentences scored for {len(captions):,} clips", "Each actor's private memory, MB")
    with closing(RewardPool.start(reward, 2)) as pool:
        for number, (ids, texts) in enumerate(islice(cycle(batches), sentences // BATCH), 1):
            texts = [f"{text} {next(new_words)}" for text in texts]
            pool.submit(ids, texts, [True] * BATCH, [captions[clip_id] for clip_id in ids])()
            if number * BATCH in (sentences // 10, sentences):
                private = ray.get([actor.__ray_call__.remote(private_megabytes) for actor in pool.actors])
                row(f"{number * BATCH:,}", ", ".join(f"{each:.1f}" for each in private))


def private_megabytes(actor: object) -> float:
    return psutil.Process().memory_full_info().uss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_folder", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()

    sets = {}
    for name in ("msrvtt-1k/videodatainfo.json", "scores/msrvtt_train_val_videodatainfo.json.gz"):
        captions = read_training_captions(arguments.data_folder / name)
        references = {clip_id: [tokenize(text) for text in texts] for clip_id, texts in captions.items()}
        print(f"\n{name}: {len(references):,} training clips, {sum(map(len, references.values())):,} captions")
        compare_scoring(captions, references, arguments.repeats)
        compare_preparation(captions, references, arguments.repeats)
        sets[name] = captions, references
    with ray_session(1):
        for texts in sets.values():
            watch_actors(*texts, sentences=1_000_000)


if __name__ == "__main__":
    main()
