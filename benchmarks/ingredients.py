"""What each ingredient adds: a table of models and ways to decode, each with a paired interval against an earlier row.

    python benchmarks/ingredients.py ROWS.yaml [--split test]

The file maps each row's name to `model`, `data`, `against`, and any more arguments of `reelcap.evaluate`.
"""

import argparse
from pathlib import Path

import yaml

import reelcap
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.bootstrap import paired_interval

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("rows", type=Path)
parser.add_argument("--split", default="test")
options = parser.parse_args()

print("| Row | CIDEr | Difference (95%) | BLEU-4 | Distinct | Length | Mid-phrase |", "|---" * 7 + "|", sep="\n")
written = {}
for name, row in yaml.safe_load(options.rows.read_text()).items():
    against, difference = row.pop("against", None), ""
    evaluation = reelcap.evaluate(**row, split=options.split, meteor=False, quiet=True)
    written[name], scores = evaluation.captions, evaluation.scores
    if against:
        references = ShardFolder(Path(row["data"])).captions(options.split, "en")
        gap = paired_interval("cider", [written[name]], [written[against]], references, "en")
        difference = f"{gap.mean:+.1f} ({gap.low:+.1f} to {gap.high:+.1f}) on {against}"
    fluency = f"{scores.distinct:.0%} | {scores.length:.1f} | {scores.mid_phrase:.1%}"
    print(f"| {name} | {scores.cider:.1f} | {difference} | {scores.bleu4:.1f} | {fluency} |", flush=True)
