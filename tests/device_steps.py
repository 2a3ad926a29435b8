"""What a run does with its model, without DeepSpeed, on any device. The stand-in's process imports this."""

import math
import os
from dataclasses import replace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from torch import distributed

from bare_step import BareStep, InlineScorer, first_model
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.samples import CLIP, FRAMES, MILLISECONDS
from reelcap.inference.generation import generate, generate_captions
from reelcap.inference.media_reader import load_extractors
from reelcap.models.layers.common import positions
from reelcap.models.layers.words import WordLayer
from reelcap.models.precision import autocast
from reelcap.training.run.trainer import Trainer
from reelcap.training.tracking.events import StepEvent
from stand_in import counting_waits


class Outcome(NamedTuple):
    loss: float
    gradient: np.ndarray
    scores: list[float]  # of each example's best sentence


def outcome(run, device, precision):
    """Of one cross-entropy pass without dropout, and of beam search."""
    bare = BareStep(run, first_model(run, "xe", precision, device), "xe", 1, device, dropout=False)
    loss = bare.backward(precision, bare.batches[0]).item()
    decode = run.card.decode.model_copy(update={"precision": precision})
    found = [one.best for one in generate(bare.model, replace(bare.batches[0], longest_answers=[]), decode, 1)]
    return Outcome(loss, bare.gradient().numpy(), [best.score for (best,) in found])


def whole_run(run, device, precision):
    """Take a step of each stage, then decode by beam search and sampling. Returns the stand-in's waits in each."""
    waits = {}
    for stage in run.recipe.stages():
        bare = BareStep(run, first_model(run, stage, precision, device), stage, 1, device)
        with autocast(precision, device):
            getattr(bare.policy, "path", None)  # a hub model chooses it once, at its first use
        with counting_waits() as waits[stage]:
            bare.take_all(precision)
        assert 0 < bare.gradient().norm() < math.inf, f"the gradient of {stage}"
    decode = run.card.decode.model_copy(update={"precision": precision, "samples": 2})
    with counting_waits() as waits["decode"]:
        captions = generate_captions(bare.model, replace(bare.batches[0], longest_answers=[]), decode)
    assert len(captions) == len(bare.batches[0].ids)
    return waits


def trained_losses(run, device):
    """The cross-entropy losses of a whole run by the trainer, which needs no DeepSpeed at ZeRO 3."""
    os.environ["GLOO_SOCKET_IFNAME"], events = "lo", []
    if not distributed.is_initialized():
        distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    Trainer(run, device, InlineScorer(run.rewards()), events.append).train()
    return [event.metrics["loss/total"] for event in events if isinstance(event, StepEvent) and event.stage == "xe"]


def extracted(folder, device):
    """The features that the shards' encoder gives for two frames of noise."""
    visual = ShardFolder(folder).manifest.visual
    ((kind, extract),) = load_extractors(visual, folder, device).items()
    side = 48 if kind == CLIP else visual.encoder.size
    frames = np.random.default_rng(0).integers(256, size=(2, side, side, 3), dtype=np.uint8)
    return extract({FRAMES: frames, MILLISECONDS: 2000} if kind == CLIP else frames)


def with_positions_on_the_host(*arguments):
    with patch("reelcap.models.papers.xlsnet.positions", lambda items: positions(torch.empty(items.shape))):
        return whole_run(*arguments)


def with_a_read_at_each_token(*arguments, embed=WordLayer.embed):
    with patch.object(WordLayer, "embed", lambda layer, tokens: embed(layer, tokens.clamp(max=int(tokens.max())))):
        return whole_run(*arguments)
