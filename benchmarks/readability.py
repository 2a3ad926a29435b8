"""How the captions of each stage of some runs read, by a parser that is in no reward, and by SigLIP.

    python benchmarks/readability.py SHARDS RUN... [--split test] [--pictures SIGLIP_SHARDS] [--blind FOLDER]

`--blind` writes the first run's captions of 100 clips to FOLDER/pairs.jsonl, each pair in a random order, and the
orders to FOLDER/key.json. Add "prefer" (0, 1 or null) and "broken" (a list of 0 and 1) to each line, and then run
`--count FOLDER`.
"""

import argparse
import json
import random
from collections import Counter
from pathlib import Path

import numpy as np

import reelcap
from link_grammar import unparsed
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.metrics.clip_score import clip_score, self_retrieval
from reelcap.eval.metrics.phrases import RARE_SHARE, phrases
from reelcap.eval.text.tokenize import tokenize
from reelcap.models.judges import CLIP_MODEL
from reelcap.models.judges.matching import Matcher
from reelcap.training.judges.pictures import embed_pictures

STAGES, READ_CLIPS = ("xe", "scst"), 100


def shares(texts: list[str]) -> Counter[str]:
    counts = Counter(phrase for text in texts for phrase in phrases(tokenize(text, "en").split()))
    return Counter({phrase: count / len(texts) for phrase, count in counts.items()})


def picture_vectors(shards: ShardFolder, ids: list[str]) -> np.ndarray:
    stored = {
        clip.id: position
        for split in shards.manifest.splits
        for clip, position in zip(shards.clips(split), shards.positions(split), strict=True)
    }
    vectors: dict[int, np.ndarray] = {}
    embed_pictures(shards, [stored[one] for one in ids], CLIP_MODEL, vectors.__setitem__)
    return np.stack([vectors[at] for at in range(len(ids))])


def write_blind(folder: Path, written: list[dict[str, str]], references: dict[str, list[str]]) -> None:
    rng = random.Random(0)
    orders = {one: rng.sample(range(2), 2) for one in rng.sample(list(references), min(READ_CLIPS, len(references)))}
    rows = [
        {"id": one, "captions": [written[stage][one] for stage in order], "references": references[one][:4]}
        for one, order in orders.items()
    ]
    folder.mkdir(parents=True)
    (folder / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "key.json").write_text(json.dumps(orders))


def count_blind(folder: Path) -> None:
    orders, counts = json.loads((folder / "key.json").read_text()), Counter[str]()
    for row in map(json.loads, (folder / "pairs.jsonl").read_text().splitlines()):
        stages = [STAGES[stage] for stage in orders[row["id"]]]
        tie = "the same caption" if len(set(row["captions"])) == 1 else "neither preferred"
        counts[tie if row["prefer"] is None else f"{stages[row['prefer']]} preferred"] += 1
        counts.update(f"{stages[place]} broken" for place in row["broken"])
    print(*(f"{name}: {count}" for name, count in sorted(counts.items())), sep="\n")


def compare(data: Path, runs: list[Path], split: str, pictures_in: Path, blind: Path | None) -> None:
    shards, matcher = ShardFolder(data), Matcher(CLIP_MODEL)
    references = shards.captions(split, "en")
    usual = shares([text for own in shards.captions("train", "en").values() for text in own])
    pictures = picture_vectors(ShardFolder(pictures_in), list(references))
    print("| Model | CIDEr | Unparsed | `broken` | Commonest rare phrase | Self-retrieval | `clip_score` |")
    for run in runs:
        written = []
        for model in (run / "stages" / stage for stage in STAGES):
            found = reelcap.evaluate(model, data=data, split=split, meteor=False, quiet=True)
            written.append(found.captions)
            texts = [found.captions[one] for one in references]
            phrase, share = next(pair for pair in shares(texts).most_common() if usual[pair[0]] < RARE_SHARE)
            vectors = matcher.embed_texts(texts)
            print(
                f"| {model} | {found.scores.cider:.1f} | {np.mean(unparsed(texts)):.1%} | {found.scores.broken:.1%} "
                f'| "{phrase}" {share:.1%} | {self_retrieval(vectors, pictures).mean():.1%} '
                f"| {100 * clip_score(vectors, pictures, matcher.shift).mean():.1f} |",
                flush=True,
            )
        if blind and run == runs[0]:
            write_blind(blind, written, references)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--split", default="test")
    for name in ("--pictures", "--blind", "--count"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    if options.count:
        count_blind(options.count)
    elif len(options.folders) < 2:
        parser.error("give the shards and a run")
    else:
        data, *runs = options.folders
        compare(data, runs, options.split, options.pictures or data, options.blind)
