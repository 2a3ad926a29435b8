"""Time training steps and beam search beside the plain versions, on one core or one GPU.

    python benchmarks/steps.py SHARDS RUN...

Each RUN is the output of `reelcap train` with a DC-RL or XLSNet recipe on SHARDS. Its weights give sentences their real
lengths. bf16 is measured where the hardware computes it.
"""

import argparse
import statistics
from functools import partial
from pathlib import Path

import torch

from bare_step import SENTENCES, after_cross_entropy, finished_run, optimizer_of, restart_as_a_worker
from plain import decoding, plain_copy, training
from products import operations, peak_rate
from reelcap.base.task import Task
from reelcap.datasets.examples import stored_examples
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.text.tokenize import tokenize
from reelcap.inference.generation import generate_captions
from reelcap.inference.model_folder import Model
from reelcap.inference.prediction import stored_batches
from reelcap.models.precision import best_device, uses_bf16
from timing import header, in_turns, ratios, row, spread

DEVICE = best_device()
PRECISIONS = {"fp32": torch.float32} | ({"bf16": torch.bfloat16} if uses_bf16("auto", DEVICE) else {})


def compare(title, plain, fast, units, repeats, peaks):
    """`fast` takes each precision of `peaks`. Times are divided by `units`, the steps or clips in one call."""
    contenders = {"plain": plain} | {precision: partial(fast, precision) for precision in peaks}
    in_turns(contenders, 1)
    times = in_turns(contenders, repeats)
    for precision in peaks:
        count = operations(contenders[precision])
        share = count / statistics.median(times[precision]) / peaks[precision]
        milliseconds = (spread(times[name], 1000 / units) for name in ("plain", precision))
        ratio = spread(ratios(times["plain"], times[precision]))
        row(title, precision, *milliseconds, ratio, f"{count / units / 1e9:.3g}", f"{share:.0%}")


def plain_steps(bare, stage):
    plain, tokenizer, card = plain_copy(bare.policy.captioner), bare.model.processor.tokenizer, bare.run.card
    for module in plain.modules():  # cuDNN's LSTM has no backward pass outside training
        module.training = bare.config.dropout or isinstance(module, torch.nn.LSTM)
    optimizer = optimizer_of(plain)
    captions = ShardFolder(bare.run.data).captions("train", card.lang)
    scorer = training.TrainingScorer(
        {clip: [f"{tokenize(text)} END" for text in own] for clip, own in captions.items()}
    )

    def reward(ids, sentences):
        return scorer.score(
            ids, [tokenizer.decode(row) + " END" * (row[-1] == plain.vocabulary.end) for row in sentences]
        )

    def take_all():
        torch.manual_seed(0)
        for batch in bare.batches:
            streams = bare.policy.prepare(batch.inputs).streams
            if stage == "xe":
                loss = training.cross_entropy(plain, streams, batch)
            else:
                loss = training.self_critical(plain, streams, batch, reward, SENTENCES, card.decode_tokens)
            training.update(plain, optimizer, loss, bare.config.clip_norm)

    return take_all


def beam_searches(run):
    """The two searches of the test split, its size, and a dictionary in which they leave their captions."""
    model, shards = Model.load(run.model_folder(), DEVICE), ShardFolder(run.data)
    items = stored_examples(shards, "test", Task(run.card.lang))
    batches, plain = list(stored_batches(model, shards, items)), plain_copy(model.policy.captioner).eval()
    decode, captions = run.card.decode.with_beam(5).with_samples(0), {}

    def slow():
        captions["plain"] = []
        for batch in batches:
            streams = model.policy.prepare(batch.inputs).streams
            for clip in range(len(batch.ids)):
                own = {name: stream[clip : clip + 1] for name, stream in streams.items()}
                tokens = decoding.beam_search(plain, own, 5, decode.length_penalty, run.card.decode_tokens)
                captions["plain"].append(model.processor.tokenizer.decode(tokens))

    def fast(precision):
        rounded = decode.with_precision(precision)
        captions[precision] = [caption for batch in batches for caption in generate_captions(model, batch, rounded)]

    return slow, fast, len(items), captions


def measure(data, outs, steps, repeats, precisions):
    torch.set_num_threads(1)
    peaks = {precision: peak_rate(PRECISIONS[precision], DEVICE) for precision in precisions}
    print(f"Peak on {DEVICE}, in GFLOP/s:", ", ".join(f"{name} {rate / 1e9:,.0f}" for name, rate in peaks.items()))
    header("Work", "Precision", "Plain, ms", "reelcap, ms", "Ratio", "GFLOP", "Share of the peak")
    notes = []
    for run in (finished_run(data, out) for out in outs):
        name = run.card.model.name
        for stage, title in {"xe": "cross-entropy step", "scst": "self-critical step"}.items():
            bare = after_cross_entropy(run, stage, steps, DEVICE)
            compare(f"{name}, {title}", plain_steps(bare, stage), bare.take_all, steps, repeats, peaks)
        slow, fast, clips, captions = beam_searches(run)
        compare(f"{name}, beam search of a clip", slow, fast, clips, repeats, peaks)
        for precision in precisions:
            same = sum(map(str.__eq__, captions["plain"], captions[precision]))
            words = statistics.mean(len(caption.split()) for caption in captions[precision])
            notes.append(f"{name} in {precision}: {words:.1f} words a caption; {same} of {clips} are the plain ones.")
    print("", *notes, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shards", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--steps", type=int, default=6, help="in one repeat")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    restart_as_a_worker()
    measure(arguments.shards, arguments.runs, arguments.steps, arguments.repeats, list(PRECISIONS))
