"""Check the mechanisms of trained CTA, XLSNet and DC-RL models, one at a time, on held-out clips.

    python benchmarks/mechanisms.py SHARDS RUN... [--split val]

Each RUN is the output of `reelcap train` on SHARDS, or a variant's folder in a comparison.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch

import mechanism_checks as checks
from reelcap.datasets.examples import references_of, stored_examples
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.scores import score_captions
from reelcap.inference.generation import generate_captions
from reelcap.inference.model_folder import Model
from reelcap.inference.prediction import predict, stored_batches, with_references
from reelcap.training.engine.loader import sample_key
from timing import header, row

CPU, REFERENCES = torch.device("cpu"), 5


def load_with_beam_search(folder):
    model = Model.load(folder, CPU)
    return replace(model, card=model.card.model_copy(update={"decode": model.card.decode.with_samples(0)}))


def cider(captions, examples, lang):
    references = references_of(examples)
    return score_captions(dict(zip(references, captions, strict=True)), references, lang=lang, meteor=False).cider


def cta(run, model, shards, held_out, training):
    captioner, size = model.policy.captioner, model.processor.batch_size
    batches = [batch for batch in stored_batches(model, shards, held_out, mask=0) if len(batch.ids) == size]
    read = [(model.policy.prepare(batch.inputs), batch.references.sentences) for batch in batches]
    if captioner.cross:
        yield f"Own picture first among {size}", fmean(checks.retrieval(captioner, visuals) for visuals, _ in read)
    yield "Attention on the own quarter", fmean(checks.attention_on_own_frames(captioner, *one) for one in read)


def xlsnet(run, model, shards, held_out, training):
    captioner, processor = model.policy.captioner, model.processor

    def labels_of(examples):
        return processor.labels([stored.example.references for stored in examples])

    def precision(examples, keys):
        inputs = [model.policy.prepare(batch.inputs) for batch in stored_batches(model, shards, examples)]
        own = keys.split(processor.batch_size) if keys is not None else [None] * len(inputs)
        logits = [captioner.detector(replace(visuals, keys=some)) for visuals, some in zip(inputs, own, strict=True)]
        return checks.mean_average_precision(torch.cat(logits), labels_of(examples))

    def captions(labels):
        for batch, own in zip(stored_batches(model, shards, held_out), labels.split(processor.batch_size), strict=True):
            with checks.given_tags(captioner, own):
                yield from generate_captions(model, batch)

    truth = labels_of(held_out)
    yield "Tags' mAP by chance", checks.mean_average_precision(torch.rand_like(truth), truth)
    yield "On held-out clips", precision(held_out, None)
    numbers = {shard.name: number for number, shard in enumerate(shards.shards("train"))}
    keys = torch.tensor([sample_key(numbers[shard.name], sample) for _, (shard, sample) in training])
    yield "On training clips, as the decoder gets them", precision(training, keys)
    yield "CIDEr with the detector's tags", cider(predict(model, shards, held_out), held_out, model.card.lang)
    for title, labels in {"no": torch.full_like(truth, 0.5), "true": truth}.items():
        yield f"CIDEr with {title} tags", cider(captions(labels), held_out, model.card.lang)


def dcrl(run, model, shards, held_out, training):
    captioner = model.policy.captioner
    few = [with_references(one, one.example.references[:REFERENCES]) for one in held_out]
    batches = list(stored_batches(model, shards, few, stage="xe"))
    read = [(captioner, model.policy.prepare(batch.inputs), batch.references, batch.loss_mask) for batch in batches]
    local = (model.policy.losses(batch, "xe")["local"].values[batch.loss_mask] for batch in batches)
    yield "The local decoder's loss", torch.cat(list(local)).mean().item()
    planted = map(fmean, zip(*(checks.losses_after_a_wrong_word(*one) for one in read), strict=True))
    yield from zip(["After a wrong word, the local decoder's loss", "And the mixture's"], planted, strict=True)
    if captioner.config.context:
        context = map(fmean, zip(*(checks.context_losses(*one) for one in read), strict=True))
        yield from zip(["The context extractor's loss", "With later words hidden"], context, strict=True)
    if (folder := run / "stages/scst").exists():
        tuned = load_with_beam_search(folder)
        local = (tuned.policy.losses(batch, "xe")["local"].values[batch.loss_mask] for batch in batches)
        yield "The local decoder's loss after the self-critical stage", torch.cat(list(local)).mean().item()
        for title, examples in {"training": training, "held-out": held_out}.items():
            before, after = (cider(predict(one, shards, examples), examples, one.card.lang) for one in (model, tuned))
            yield f"That stage's gain in CIDEr on {title} clips", after - before


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shards", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--split", default="test")
    options = parser.parse_args()
    shards = ShardFolder(options.shards)
    for run in options.runs:
        torch.manual_seed(0)
        model = load_with_beam_search(run / "stages/xe")
        held_out = stored_examples(shards, options.split, model.card.task)
        training = stored_examples(shards, "train", model.card.task)[: len(held_out)]
        header(str(run), "Result")
        check = {"cta": cta, "xlsnet": xlsnet, "dcrl": dcrl}[model.card.model.name]
        for title, value in check(run, model, shards, held_out, training):
            row(title, f"{value:.3f}")


if __name__ == "__main__":
    main()
