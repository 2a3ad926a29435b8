"""Time whole processes: `reelcap score` beside pycocoevalcap, which needs Java, and `reelcap --help`.

    python benchmarks/commands.py DATA_FOLDER

DATA_FOLDER holds scores/msrvtt_lstm.json and scores/msrvtt_test_videodatainfo.json.gz.
"""

import argparse
import json
import math
import subprocess
import sys
from functools import partial
from pathlib import Path

from timing import header, in_turns, ratios, row, spread


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True).stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_folder", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    files = [arguments.data_folder / "scores" / f"msrvtt_{end}" for end in ("lstm.json", "test_videodatainfo.json.gz")]
    peer = partial(python, Path(__file__).with_name("coco_scores.py"), *files)
    score = partial(python, "-m", "reelcap", "score", *files, "--no-meteor", "--json")
    ours, theirs = json.loads(score()), json.loads(peer())
    assert all(math.isclose(ours[name], value, abs_tol=1e-6) for name, value in theirs.items()), (ours, theirs)

    contenders = {"peer": peer, "score": score, "help": partial(python, "-m", "reelcap", "--help")}
    times = in_turns(contenders, arguments.repeats)
    header("Process", "Seconds", "Times as fast")
    row("pycocoevalcap", spread(times["peer"]), "")
    row("`reelcap score --no-meteor`", spread(times["score"]), spread(ratios(times["peer"], times["score"])))
    row("`reelcap --help`", spread(times["help"]), "")


if __name__ == "__main__":
    main()
