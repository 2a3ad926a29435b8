"""How well each metric agrees with people's ratings of captions in Flickr8k-Expert.

    python benchmarks/expert_ratings.py FLICKR8K_FOLDER [--clip-model NAME]

As in Hessel et al. 2021, a pair whose caption is one of the picture's own references is left out, and each of a pair's
three ratings is a row of Kendall's tau-c.
"""

import argparse
import csv
import json
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from scipy.stats import kendalltau

import reelcap
from timing import header, row

METRICS = ("bleu4", "rouge_l", "cider", "clip_score", "ref_clip_score")


def read_table(file):
    with file.open(encoding="utf-8", newline="") as lines:
        return list(csv.reader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))


def write_rows(file, rows):
    file.write_text("".join(json.dumps(one) + "\n" for one in rows))
    return file


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--clip-model")
    options = parser.parse_args()
    texts, references = dict(read_table(options.folder / "Flickr8k.token.txt")), defaultdict(list)
    for key, text in texts.items():
        references[key.partition("#")[0]].append(text)
    rated = read_table(options.folder / "ExpertAnnotations.txt")
    pairs = {f"pair{at}": one for at, one in enumerate(rated) if texts[one[1]] not in references[one[0]]}
    captions = ({"id": name, "caption": texts[key]} for name, (_, key, *_) in pairs.items())
    wanted = ({"id": name, "media": image, "captions": references[image]} for name, (image, *_) in pairs.items())
    with TemporaryDirectory() as scratch:
        files = write_rows(Path(scratch, "captions.jsonl"), captions), write_rows(Path(scratch, "wanted.jsonl"), wanted)
        each, media = Path(scratch, "each.jsonl"), options.folder / "images"
        reelcap.score(*files, meteor=False, media=media, clip_model=options.clip_model, per_clip=each)
        scored = list(map(json.loads, each.read_text().splitlines()))
    rows = [(one, int(rating)) for one in scored for rating in pairs[one["id"]][2:]]
    header(f"{len(pairs):,} pairs", "Kendall's tau-c")
    for metric in METRICS:
        tau = kendalltau([one[metric] for one, _ in rows], [rating for _, rating in rows], variant="c").statistic
        row(metric, f"{100 * tau:.1f}")


if __name__ == "__main__":
    main()
