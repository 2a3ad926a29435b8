"""What a captioner is given of the stored streams."""

from types import SimpleNamespace

import pytest
import torch

from reelcap.base.settings import VisualSpec
from reelcap.models.captioner.inputs import Visuals
from reelcap.models.captioner.policy import CaptionerPolicy
from reelcap.models.card import ModelCard
from reelcap.models.decoding import Vocabulary
from reelcap.models.decoding.beam import DecodeConfig
from reelcap.models.encoders import TINY
from reelcap.models.registry import model_class
from support import TINY_MODELS

WIDTHS = {"appearance": 5, "regions": 5, "motion": 3, "classes": 2}


@pytest.mark.parametrize("regions", [True, False])
def test_motion_is_joined_to_each_frame_or_region_and_standardised_without_padding(regions):
    visual = VisualSpec(encoder=TINY.model_copy(update={"streams": WIDTHS}), frames=3, store="features")
    config = model_class("dcrl").Config(name="dcrl", regions=regions, **TINY_MODELS["dcrl"])
    card = ModelCard(model=config, visual=visual, decode=DecodeConfig(), lang="en", scored_as="en")
    policy = CaptionerPolicy(card, SimpleNamespace(vocabulary=Vocabulary(9, 2, 3, (0, 1, 2))))
    streams = {name: 7 + torch.randn(2, 3, width) for name, width in WIDTHS.items()} | {
        "regions": torch.rand(2, 3, 4, 5)
    }
    stored = Visuals(streams, torch.tensor([[True, True, True], [True, True, False]]))

    given = policy.prepare(stored)
    assert given.mask.sum(1).tolist() == ([12, 8] if regions else [3, 2])
    item, seen = (6, streams["regions"][0, 1, 2]) if regions else (1, streams["appearance"][0, 1])
    assert torch.equal(given.streams["features"][0, item], torch.cat([seen, streams["motion"][0, 1]]))
    assert torch.equal(given.streams["classes"][0, item], streams["classes"][0, 1])

    policy.fit_standardiser([stored])
    assert policy.prepare(stored).streams["features"][given.mask].mean(0).abs().max() < 1e-4
