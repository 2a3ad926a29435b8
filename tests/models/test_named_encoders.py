"""Each kind of encoder against its own library's preprocessing and forward pass."""

import json
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers as hf
from PIL import Image
from safetensors.torch import save_file

from reelcap import ReelcapError
from reelcap.base.settings import VisualSpec
from reelcap.datasets.media.loading import load_frames, load_windows
from reelcap.models.encoders import FrameEncoder, MotionEncoder, pretrained_encoder, pretrained_motion
from reelcap.models.weights import load_weights

LAYERS = {"num_hidden_layers": 1, "num_attention_heads": 2}
VIT = {"hidden_size": 16, "intermediate_size": 16, "image_size": 32, "patch_size": 8, **LAYERS}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "num_labels": 5}
SWIN = {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 2, "num_labels": 5}
SQUASH = {"size": {"height": 32, "width": 32}}
CROP = {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}


@pytest.fixture(autouse=True)
def seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def smooth_picture(width, height, seed=0):
    colours = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize((width, height), Image.Resampling.BICUBIC)


def rebuilt(kind, spec, weights, tmp_path):
    """As a model folder makes it: from the spec's JSON and the stored weights."""
    loaded = type(spec).model_validate_json(spec.model_dump_json())
    assert loaded == spec
    (tmp_path / "stored").write_bytes(weights)
    load_weights(encoder := kind(loaded).eval(), tmp_path / "stored")
    return encoder


def quarters(cells):
    """The means of the four quarters of [N, side, side, width]."""
    halves = [part for rows in cells.chunk(2, 1) for part in rows.chunk(2, 2)]
    return torch.stack([part.mean((1, 2)) for part in halves], 1)


def save(folder, model, processor):
    model.eval().save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def vit():
    model = hf.ViTForImageClassification(hf.ViTConfig(**VIT, num_labels=5))
    return model, hf.ViTImageProcessor(**SQUASH, resample=3), model.vit


def resnet():
    model = hf.ResNetForImageClassification(hf.ResNetConfig(**RESNET))
    return model, hf.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.8, resample=3), model.resnet


def swin():
    model = hf.SwinForImageClassification(hf.SwinConfig(**SWIN))
    return model, hf.ViTImageProcessor(**SQUASH, resample=3), model.swin


def dino():
    model = hf.Dinov2WithRegistersModel(hf.Dinov2WithRegistersConfig(**VIT))
    return model, hf.BitImageProcessor(**CROP), model


def clip():
    model = hf.CLIPModel(hf.CLIPConfig(vision_config=VIT, text_config={"hidden_size": 8, **LAYERS}))
    return model, hf.CLIPImageProcessor(**CROP), model.vision_model


def siglip():
    model = hf.SiglipModel(hf.SiglipConfig(vision_config=VIT, text_config={"hidden_size": 8, **LAYERS}))
    return model, hf.SiglipImageProcessor(**SQUASH), model.vision_model


@pytest.mark.parametrize("make", [vit, resnet, swin, dino, clip, siglip])
def test_a_transformers_folder_gives_the_librarys_features(make, tmp_path):
    model, processor, trunk = make()
    _, spec, weights = pretrained_encoder(save(tmp_path / "mine", model, processor), grid=2)
    assert spec.name == "mine" and str(tmp_path) not in spec.model_dump_json()
    assert pretrained_encoder(str((tmp_path / "mine").rename(tmp_path / "moved")), 2)[1].config == spec.config
    picture = smooth_picture(80 if make in (vit, swin, siglip) else 120, 80)
    picture.save(tmp_path / "a.png")
    frames = load_frames(tmp_path / "a.png", count=1, size=spec.size, crop_fraction=spec.crop_fraction)
    ours = rebuilt(FrameEncoder, spec, weights, tmp_path)(torch.from_numpy(frames))

    pixels = processor(picture, return_tensors="pt")["pixel_values"]
    output = trunk(pixels)
    cells = output.last_hidden_state
    theirs = {
        "appearance": cells[:, 0] if make is vit else output.pooler_output.flatten(1),
        "regions": quarters(cells.permute(0, 2, 3, 1) if make is resnet else cells[:, -16:].unflatten(1, (4, 4))),
    }
    if make in (vit, resnet, swin):
        theirs["classes"] = model(pixels).logits.softmax(1)
    torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0.01)
    assert spec.streams == {name: stream.shape[-1] for name, stream in theirs.items()}


NO_CLASS_TOKEN = {
    "ijepa": lambda: hf.IJepaModel(hf.IJepaConfig(**VIT)),
    "ijepa-classifier": lambda: hf.IJepaForImageClassification(hf.IJepaConfig(**VIT, num_labels=5)),
    "headless-siglip": lambda: hf.SiglipVisionModel(hf.SiglipVisionConfig(**VIT, vision_use_head=False)),
    "headless-aimv2": lambda: hf.Aimv2VisionModel(hf.Aimv2VisionConfig(**VIT, use_head=False)),
}


def features_and_tokens(encoder, model):
    frames = torch.from_numpy(np.array(smooth_picture(32, 32)))[None]
    pixels = (frames / 127.5 - 1).permute(0, 3, 1, 2)
    return encoder(frames), model.base_model(pixel_values=pixels).last_hidden_state


@pytest.mark.parametrize("name", NO_CLASS_TOKEN)
def test_an_encoder_without_a_class_token_is_the_mean_of_its_patches(name, tmp_path):
    model = NO_CLASS_TOKEN[name]()
    encoder, spec, weights = pretrained_encoder(save(tmp_path / "a", model, hf.ViTImageProcessor(**SQUASH)))
    for own in (encoder, rebuilt(FrameEncoder, spec, weights, tmp_path)):
        ours, tokens = features_and_tokens(own, model)
        torch.testing.assert_close(ours["appearance"], tokens.mean(1), atol=1e-4, rtol=1e-4)


def test_a_folder_that_names_no_pooling_keeps_the_first_patch(tmp_path):
    folder = save(tmp_path / "a", model := NO_CLASS_TOKEN["ijepa"](), hf.ViTImageProcessor(**SQUASH))
    _, spec, weights = pretrained_encoder(folder)
    stored = spec.model_dump_json(exclude={"pooling"})
    earlier = type(spec).model_validate_json(stored)
    resumed, kept, _ = pretrained_encoder(folder, earlier=earlier)
    assert kept.model_dump_json() == stored
    for encoder in (resumed, rebuilt(FrameEncoder, earlier, weights, tmp_path)):
        ours, tokens = features_and_tokens(encoder, model)
        torch.testing.assert_close(ours["appearance"], tokens[:, 0], atol=1e-4, rtol=1e-4)
    old, new = (VisualSpec(encoder=own, frames=1, store="features") for own in (earlier, spec))
    assert "first patch" in old.difference_from(new)


def test_regions_leave_out_every_class_token(tmp_path):
    model = hf.PixioModel(hf.PixioConfig(hidden_size=16, image_size=32, patch_size=8, n_cls_tokens=4, **LAYERS))
    encoder, spec, _ = pretrained_encoder(save(tmp_path / "a", model, hf.ViTImageProcessor(**SQUASH)), grid=4)
    ours, tokens = features_and_tokens(encoder, model)
    torch.testing.assert_close(ours["regions"], tokens[:, 4:], atol=1e-4, rtol=1e-4)
    assert "pooling" not in spec.model_dump()


@pytest.mark.parametrize("name", ["yolos", "unmasked-mae"])
def test_regions_are_refused_where_tokens_are_not_patches_in_order(name, tmp_path):
    if name == "yolos":  # 1 + 16 + 8 tokens
        model = hf.YolosModel(hf.YolosConfig(**VIT | {"image_size": [32, 32]}, num_detection_tokens=8))
    else:
        model = hf.ViTMAEModel(hf.ViTMAEConfig(**VIT, mask_ratio=0.0))
    folder = save(tmp_path / "a", model, hf.ViTImageProcessor(**SQUASH))
    with pytest.raises(ReelcapError, match=r"not a square of patches|other features each time"):
        pretrained_encoder(folder, grid=2)


def test_a_hub_name_without_a_pooler_gives_the_same_weights_each_time():
    repository, revision = Path(huggingface_hub.constants.HF_HUB_CACHE) / "models--someone--vit", "0" * 40
    model = hf.ViTModel(hf.ViTConfig(**VIT), add_pooling_layer=False)
    save(repository / "snapshots" / revision, model, hf.ViTImageProcessor(**SQUASH))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(revision)
    spec = pretrained_encoder("someone/vit")[1]
    assert (spec.name, spec.streams) == ("someone/vit", {"appearance": 16})
    assert pretrained_encoder("someone/vit")[1] == spec


def test_a_models_own_code_is_not_run(tmp_path):
    config = {"model_type": "homemade", "auto_map": {"AutoConfig": "code.Config", "AutoModel": "code.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "code.py").write_text("raise SystemExit")
    with pytest.raises(ReelcapError, match="own code is never run"):
        pretrained_encoder(str(tmp_path))


def test_transformers_models_that_cannot_serve_are_refused(tmp_path):
    processor = hf.ViTImageProcessor(**SQUASH)
    deeper = hf.ViTModel(hf.ViTConfig(**VIT))
    deeper.config.num_hidden_layers = 2
    names = {
        "not an image encoder": save(tmp_path / "a", hf.BertModel(hf.BertConfig(hidden_size=8, **LAYERS)), processor),
        "other features each time": save(tmp_path / "b", hf.ViTMAEModel(hf.ViTMAEConfig(**VIT)), processor),
        "weights of encoder .* lack": save(tmp_path / "c", deeper, processor),
        "no config.json": str(tmp_path),
        "goes in --encoder-weights": str(tmp_path / "c" / "model.safetensors"),
        "cannot get encoder nobody/nothing": "nobody/nothing",
    }
    for message, name in names.items():
        with pytest.raises(ReelcapError, match=message):
            pretrained_encoder(name)


@pytest.mark.parametrize(("name", "classes"), [("test_vit", 1000), ("test_convnext", 7), ("test_mambaout", 0)])
def test_a_timm_model_from_a_file_gives_the_librarys_features(name, classes, tmp_path):
    stock = timm.create_model(name, num_classes=classes).eval()
    save_file(stock.state_dict(), tmp_path / "a.safetensors")
    torch.save({"state_dict": stock.state_dict(prefix="module."), "epoch": 3}, tmp_path / "a.pth")
    side = stock.forward_intermediates(torch.zeros(1, *stock.pretrained_cfg["input_size"]), indices=1)[1][0].shape[2]
    _, spec, weights = pretrained_encoder(name, side, tmp_path / "a.safetensors")
    assert pretrained_encoder(name, side, tmp_path / "a.pth")[1] == spec
    picture = smooth_picture(spec.size, spec.size)
    ours = rebuilt(FrameEncoder, spec, weights, tmp_path)(torch.from_numpy(np.array([picture])))

    pixels = timm.data.create_transform(**timm.data.resolve_model_data_config(stock) | {"crop_pct": 1})(picture)[None]
    cells, (last,) = stock.forward_intermediates(pixels, indices=1, norm=True, output_fmt="NCHW")
    theirs = {"appearance": stock.forward_head(cells, pre_logits=True), "regions": last.flatten(2).mT}
    if classes:
        theirs["classes"] = stock(pixels).softmax(1)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    assert pretrained_encoder(name, side, tmp_path / "stored")[1] == spec
    with pytest.raises(ReelcapError, match=f"--grid is at most {side}"):
        pretrained_encoder(name, side + 1, tmp_path / "stored")


@pytest.mark.parametrize(
    ("name", "size", "width"),
    [
        ("resnet152.tv_in1k", 224, 2048),
        ("resnext101_64x4d.tv_in1k", 224, 2048),
        ("inception_resnet_v2.tf_in1k", 299, 1536),
        ("inception_v3.tf_in1k", 299, 2048),
    ],
)
@pytest.mark.slow
def test_the_papers_backbones_load_from_a_file(name, size, width, tmp_path):
    stock = timm.create_model(name).eval()
    save_file(stock.state_dict(), file := tmp_path / "a.safetensors")
    encoder, spec, _ = pretrained_encoder(name, 0, file)
    file.unlink()
    assert (spec.size, spec.streams) == (size, {"appearance": width, "classes": 1000})
    picture = smooth_picture(size, size)
    ours = encoder.eval()(torch.from_numpy(np.array([picture])))["appearance"]
    pixels = timm.data.create_transform(**timm.data.resolve_model_data_config(stock) | {"crop_pct": 1})(picture)[None]
    theirs = stock.forward_head(stock.forward_features(pixels), pre_logits=True)
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()


def test_a_model_whose_last_layer_has_no_patches_refuses_a_grid(tmp_path):
    save_file(timm.create_model("pit_ti_224").state_dict(), tmp_path / "a")
    with pytest.raises(ReelcapError, match="leave out --grid"):
        pretrained_encoder("pit_ti_224", 2, tmp_path / "a")


def test_a_file_that_is_not_these_weights_is_named(tmp_path):
    torch.save(timm.create_model("test_vit").state_dict(), tmp_path / "other")
    torch.save(torch.nn.Linear(1, 1), tmp_path / "object")
    (tmp_path / "empty").touch()
    causes = {"other": "does not fit", "object": "more than tensors", "empty": "damaged", "absent": "not a file"}
    for file, cause in causes.items():
        with pytest.raises(ReelcapError, match=f"{file} .*{cause}"):
            pretrained_encoder("test_resnet", 0, tmp_path / file)
    with pytest.raises(ReelcapError, match="no weights tagged r16_in1k; did you mean"):
        pretrained_encoder("test_resnet.r16_in1k", 0, tmp_path / "other")


@pytest.mark.parametrize("name", ["r3d_18", "s3d"])
@pytest.mark.slow
def test_motion_features_are_torchvisions_own(name, tmp_path):
    stock = torchvision.models.get_model(name, num_classes=3).eval()
    torch.save(stock.state_dict(), tmp_path / "a.pth")
    _, spec, weights = pretrained_motion(name, tmp_path / "a.pth")
    pictures = [smooth_picture(240, 135, seed) for seed in range(16)]
    pictures[0].save(tmp_path / "a.png", save_all=True, append_images=pictures[1:])
    windows = load_windows(tmp_path / "a.png", count=1, length=spec.window, size=spec.size, resize=spec.resize)
    ours = rebuilt(MotionEncoder, spec, weights, tmp_path)(torch.from_numpy(windows))

    transform = torchvision.models.get_model_weights(name).DEFAULT.transforms()
    stock.fc = stock.classifier = torch.nn.Identity()
    theirs = stock(transform(torch.from_numpy(np.array(pictures)).permute(0, 3, 1, 2))[None])
    assert theirs.shape == (1, spec.width)
    assert (ours - theirs).norm() < 0.01 * theirs.norm()


def test_published_motion_weights_are_fetched_or_their_address_is_given(monkeypatch):
    state = torchvision.models.video.mc3_18().state_dict()

    def fetch(url, **options):
        assert options["weights_only"] and options["check_hash"]
        if "mc3_18" not in url:
            raise OSError("no route")
        return state

    monkeypatch.setattr(torchvision.models._api, "load_state_dict_from_url", fetch)
    assert torch.equal(pretrained_motion("mc3_18")[0].backbone.model.stem[0].weight, state["stem.0.weight"])
    with pytest.raises(ReelcapError, match=r"no route; download https://\S+s3d\S+ and give it with --motion-weights"):
        pretrained_motion("s3d")
    with pytest.raises(ReelcapError, match="did you mean r3d_18"):
        pretrained_motion("r3d18")
