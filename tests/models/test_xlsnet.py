"""XLSNet's parts against their formulas, written out for one row."""

import pytest
import torch
from torch.nn import functional as F

from reelcap.models.papers.segru import SEGRU
from reelcap.models.papers.xlinear import XLinear
from support import random_visuals, tiny_model

pytestmark = pytest.mark.usefixtures("seeded")


@pytest.fixture
def seeded():
    torch.manual_seed(0)


def randomised(module):
    for weight in module.parameters():
        weight.data.normal_(std=0.5)
    return module


def attend(block, query, items, mask):
    return block(query, *block.items(items), mask, torch.arange(len(query)))


def test_a_block_has_the_known_number_of_parameters():
    assert sum(weight.numel() for weight in XLinear(1024, 8).parameters()) == 4_223_233


def test_a_block_follows_the_formulas():
    block, query, items = randomised(XLinear(12, 3)), torch.randn(1, 12), torch.randn(5, 12)

    def project(maps, which, values):
        linear = F.linear(values, maps.linear.weight.chunk(2)[which], maps.linear.bias.chunk(2)[which])
        return F.celu(F.group_norm(linear, 3, maps.gain.chunk(2)[which], maps.shift.chunk(2)[which]), 1.3)

    q, v1, k, v2 = (project(maps, at, u) for maps, u in ((block.query, query), (block.items, items)) for at in (0, 1))
    heads = []
    for head in (slice(0, 4), slice(4, 8), slice(8, 12)):
        b = block.bilinear(q[:, head] * k[:, head]).relu()
        heads.append(
            v1[0, head] * (block.spatial(b)[:, 0].softmax(0) @ v2[:, head]) * block.channel(b.mean(0)).sigmoid()
        )
    torch.testing.assert_close(attend(block, query, items[None], torch.ones(1, 5).bool())[0], torch.cat(heads))


def test_order_and_masked_items_do_not_change_a_block():
    block, query, items = randomised(XLinear(12, 3)), torch.randn(2, 12), torch.randn(2, 7, 12)
    mask, order = (torch.arange(7) < 4).expand(2, 7), torch.randperm(7)
    expected = attend(block, query, items[:, :4], mask[:, :4])
    torch.testing.assert_close(attend(block, query, items[:, order], mask[:, order]), expected)
    assert not torch.allclose(attend(block, query, items, torch.ones_like(mask)), expected)


@pytest.mark.parametrize("layer_norm", [True, False])
@pytest.mark.parametrize("semantic_width", [4, 0])
def test_segru_equals_a_gru_with_dense_matrices(layer_norm, semantic_width):
    cell = randomised(SEGRU(semantic_width, 5, factors=3, width=6, dropout=0, layer_norm=layer_norm))
    s, x, h, v = torch.rand(semantic_width), torch.randn(5), torch.randn(6), torch.randn(6)

    def dense(maps, gate):
        p1 = maps.constant.view(3, -1)[gate, :, None]
        p1 = torch.cat([maps.semantic[gate].T, p1], 1) if semantic_width else p1
        return maps.up[gate].T @ torch.diag(p1 @ torch.cat([s, torch.ones(1)])) @ maps.down[gate].T

    def total(gate, reset=1):
        value = (
            dense(cell.of_input, gate) @ x + reset * (dense(cell.of_hidden, gate) @ h) + dense(cell.of_video, gate) @ v
        )
        shift = cell.shift.view(3, -1)[gate]
        return F.layer_norm(value, (6,), cell.gain.view(3, -1)[gate], shift) if layer_norm else value + shift

    z, r = total(0).sigmoid(), total(1).sigmoid()
    expected = (1 - z) * h + z * total(2, r).tanh()
    torch.testing.assert_close(cell(x[None], h[None], cell.start(s[None], v[None]))[0], expected)


def test_variational_masks_differ_by_gate_and_sentence_and_not_by_step():
    cell = SEGRU(40, 40, factors=3, width=40, dropout=0.5, layer_norm=True)
    ones = torch.ones(2, 40)
    fixed = cell.start(ones, ones)
    for name, value in fixed.items():
        assert len(value.flatten(0, 1).unique(dim=0)) == 6, name
    assert torch.equal(cell(ones, ones, fixed), cell(ones, ones, fixed))
    assert len(cell(ones, ones, fixed).unique(dim=0)) == 2
    torch.testing.assert_close(*cell(ones, ones, cell.eval().start(ones, ones)))


@pytest.mark.parametrize(("semantics", "width"), [("none", 0), ("classes", 4), ("tags", 5), ("both", 9)])
def test_the_semantics_are_the_tags_and_the_mean_class_distribution(semantics, width):
    model, visuals = tiny_model("xlsnet", semantics=semantics), random_visuals([3, 2])
    s = model.encode(visuals)["s"]
    assert s.shape == (2, width)
    if semantics in ("tags", "both"):
        torch.testing.assert_close(s[:, :5], model.detector(visuals).sigmoid())
    if semantics in ("classes", "both"):
        torch.testing.assert_close(s[1, -4:], visuals.streams["classes"][1, :2].mean(0))
