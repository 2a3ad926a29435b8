"""Time whole processes: `reelcap score` beside pycocoevalcap, which needs Java, and `reelcap --help`.

    python benchmarks/commands.py DATA_FOLDER

DATA_FOLDER holds scores/msrvtt_lstm.json and scores/msrvtt_test_videodatainfo.json.gz.
"""

import argparse
import gzip
import json
import math
import subprocess
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from timing import header, in_turns, ratios, row, spread


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True).stdout


def pycocoevalcap_scores(predictions, annotations):
    """BLEU-4, ROUGE-L and CIDEr on MSR-VTT, as that package's users compute them."""
    predicted = {f"video{row['image_id']}": [row] for row in json.loads(predictions.read_bytes())["predictions"]}
    references = defaultdict(list)
    for sentence in json.loads(gzip.decompress(annotations.read_bytes()))["sentences"]:
        references[sentence["video_id"]].append(sentence)
    sides = [PTBTokenizer().tokenize(side) for side in ({clip: references[clip] for clip in predicted}, predicted)]
    return {
        "bleu4": 100 * Bleu(4).compute_score(*sides, verbose=0)[0][3],
        "rouge_l": 100 * Rouge().compute_score(*sides)[0],
        "cider": 100 * Cider().compute_score(*sides)[0],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_folder", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--peer", action="store_true", help="only print pycocoevalcap's scores")
    arguments = parser.parse_args()
    files = [arguments.data_folder / "scores" / f"msrvtt_{end}" for end in ("lstm.json", "test_videodatainfo.json.gz")]
    if arguments.peer:
        print(json.dumps(pycocoevalcap_scores(*files)))
        return
    peer = partial(python, __file__, arguments.data_folder, "--peer")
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
