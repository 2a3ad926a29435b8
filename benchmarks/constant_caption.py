"""The baseline of one caption for every clip: the training caption that scores best on the validation split."""

import argparse
import json
from pathlib import Path

from reelcap.base.task import Task
from reelcap.datasets.examples import references_of
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.cider import CiderD
from reelcap.eval.scores import score_captions
from reelcap.eval.text.tokenize import tokenize
from reelcap.inference.evaluation import scored_examples

FIRST_ROUND_CLIPS = 64
FINALISTS = 500


def best_constant(shards: ShardFolder, lang: str) -> str:
    """Every training caption is tried on a few validation clips, and the best of those on all."""
    validation = references_of(scored_examples(shards, "val", Task(lang), []))
    cider = CiderD({clip: [tokenize(text, lang) for text in texts] for clip, texts in validation.items()})
    captions = sorted({text for texts in shards.captions("train", lang).values() for text in texts})
    for ids, kept in ((list(validation)[:FIRST_ROUND_CLIPS], FINALISTS), (list(validation), 1)):
        scores = {text: cider.score(ids, [tokenize(text, lang)] * len(ids)).mean() for text in captions}
        captions = sorted(scores, key=scores.__getitem__, reverse=True)[:kept]
    return captions[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shards", type=Path)
    parser.add_argument("--lang", default="en")
    parser.add_argument("--references", type=Path, nargs="*", default=[], help="in place of the test split's captions")
    options = parser.parse_args()
    shards = ShardFolder(options.shards)
    caption = best_constant(shards, options.lang)
    references = references_of(scored_examples(shards, "test", Task(options.lang), options.references))
    scores = score_captions(dict.fromkeys(references, caption), references, lang=options.lang, meteor=False)
    print(json.dumps({"caption": caption, **scores.as_dict()}, ensure_ascii=False))


if __name__ == "__main__":
    main()
