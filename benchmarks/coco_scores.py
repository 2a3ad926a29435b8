"""Print pycocoevalcap's BLEU-4, ROUGE-L and CIDEr: python coco_scores.py PREDICTIONS.json MSRVTT.json.gz"""

import gzip
import json
import sys
from collections import defaultdict
from pathlib import Path

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

predicted = {f"video{row['image_id']}": [row] for row in json.loads(Path(sys.argv[1]).read_bytes())["predictions"]}
references = defaultdict(list)
for sentence in json.loads(gzip.decompress(Path(sys.argv[2]).read_bytes()))["sentences"]:
    references[sentence["video_id"]].append(sentence)
sides = [PTBTokenizer().tokenize(side) for side in ({clip: references[clip] for clip in predicted}, predicted)]
scores = {
    "bleu4": Bleu(4).compute_score(*sides, verbose=0)[0][3],
    "rouge_l": Rouge().compute_score(*sides)[0],
    "cider": Cider().compute_score(*sides)[0],
}
print(json.dumps({name: 100 * value for name, value in scores.items()}))
