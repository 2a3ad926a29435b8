"""Small synthetic data, and a model hub cache of the tests' own, so that nothing is downloaded."""

import gc
import os
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest

import reelcap
from reelcap.base.garbage import postpone_full_collections

postpone_full_collections()
# Read when huggingface_hub is imported.
_HUB = tempfile.TemporaryDirectory(prefix="reelcap-test-hub-")
os.environ.update(HF_HUB_CACHE=_HUB.name, HF_HUB_OFFLINE="1")
for _name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
    os.environ.pop(_name, None)


def pytest_collection_modifyitems(items):
    """Put the files that start Ray first, then those with slow tests, so that no process ends on a long file alone."""
    slow_files = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: ("with_ray" not in item.path.parts, item.path not in slow_files))


def pytest_collection_finish():
    """DeepSpeed asks for a full collection at each start, which need not examine every imported module again."""
    gc.freeze()


def pytest_unconfigure():
    _HUB.cleanup()


@pytest.fixture(scope="session")
def timm_encoder():
    """The name of a tiny timm model whose "published" weights, random ones, lie in the hub cache."""
    import timm
    import torch
    from safetensors.torch import save_file

    name = "test_resnet.r160_in1k"
    torch.manual_seed(0)
    weights = timm.create_model(name, zero_init_last=False).state_dict()
    save_file(weights, _cached_snapshot(f"timm/{name}") / "model.safetensors")
    return name


@pytest.fixture(scope="session")
def language_models():
    """The hub cache holds tiny stand-ins, with random weights, under the names that the recipes use."""
    from language_models import save_language_model

    names = {"t5": "google/flan-t5-small", "gpt2": "openai-community/gpt2", "llama": "HuggingFaceTB/SmolLM2-360M"}
    for family, name in [*names.items(), ("t5", "google/flan-t5-base"), ("gpt2", "distilbert/distilgpt2")]:
        save_language_model(family, _cached_snapshot(name))
    return names


@pytest.fixture(scope="session")
def siglip():
    """Likewise for the image-text model."""
    from language_models import save_siglip

    name = "google/siglip-base-patch16-224"
    save_siglip(_cached_snapshot(name))
    return name


def _cached_snapshot(name):
    repository, revision = Path(_HUB.name) / f"models--{name.replace('/', '--')}", "0" * 40
    (repository / "snapshots" / revision).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(revision)
    return repository / "snapshots" / revision


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    from reelcap.datasets.synthetic.shapes import write_synthetic_set

    folder = tmp_path_factory.mktemp("clips")
    write_synthetic_set(folder, {"train": 23, "val": 5, "test": 6})
    return folder


def _build(clips, out, **options):
    reelcap.build_shards(clips / "captions.jsonl", media=clips, out=out, frames=3, clips_per_shard=10, **options)
    return out


@pytest.fixture(scope="session")
def frame_shards(clips, tmp_path_factory):
    return _build(clips, tmp_path_factory.mktemp("frames"), encoder="tiny")


@pytest.fixture(scope="session")
def feature_shards(clips, timm_encoder, tmp_path_factory):
    return _build(clips, tmp_path_factory.mktemp("features"), encoder=timm_encoder)


@pytest.fixture(scope="session")
def siglip_shards(clips, siglip, tmp_path_factory):
    return _build(clips, tmp_path_factory.mktemp("siglip"), encoder=siglip)


@pytest.fixture(scope="session")
def paired_clips(tmp_path_factory):
    """Clips of two events, with English sentences and their German translations."""
    from synthetic_events import write_event_set

    folder = tmp_path_factory.mktemp("events")
    write_event_set(folder, {"train": 23, "val": 5, "test": 6})
    return folder


@pytest.fixture(scope="session")
def paired_shards(paired_clips, timm_encoder, tmp_path_factory):
    return _build(paired_clips, tmp_path_factory.mktemp("pairs"), encoder=timm_encoder, grid=2)


@pytest.fixture(scope="session")
def process_group(tmp_path_factory):
    """One worker, this process."""
    from torch import distributed

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        store = distributed.FileStore(str(tmp_path_factory.mktemp("group") / "store"), 1)
        distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


@pytest.fixture(scope="session")
def model_folder(feature_shards, process_group, tmp_path_factory):
    from support import train_here

    out = tmp_path_factory.mktemp("run")
    train_here(feature_shards, out, {"xe.steps": 60, "xe.validate_every": 60, "scst.steps": 0})
    return out / "model"


@pytest.fixture(scope="session")
def text_translator(paired_shards, process_group, tmp_path_factory):
    """A text-only model from English to German."""
    from support import train_here

    out = tmp_path_factory.mktemp("translator")
    overrides = {"model.frames": "none", "xe.steps": 60, "xe.validate_every": 60, "scst.steps": 0}
    train_here(paired_shards, out, overrides, recipe="cta-tiny")
    return out / "model"


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run a command in this process; return its exit status or message, and what it printed."""
    from reelcap.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["reelcap", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, capsys.readouterr()

    return run


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    """Install a Python script as the only `java`. Returns the file in which it records its process id."""

    def install(body):
        script, pid_file = tmp_path / "java", tmp_path / "pid"
        prelude = f"import os, sys, time\nwith open({str(pid_file)!r}, 'w') as file: file.write(str(os.getpid()))"
        script.write_text(f"#!{sys.executable}\n{prelude}\n{body}\n")
        script.chmod(0o755)
        return pid_file

    monkeypatch.setenv("PATH", str(tmp_path))
    return install


@pytest.fixture(params=["kernels", "formulas"])
def either_arithmetic(request, monkeypatch):
    """Once with a CPU's compiled loops, and once with the PyTorch formulas that a GPU runs."""
    if request.param == "formulas":
        monkeypatch.setattr("reelcap.models.layers.kernels.DEVICES", ())


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    """Returns the folder of a tiny hub model of a family, with random weights."""
    from chat_models import save_chat_model

    return cache(lambda family="smolvlm": save_chat_model(family, tmp_path_factory.mktemp(family)))


@pytest.fixture
def film(clips, tmp_path):
    """Six clips of 1.5 s end to end, and a still rest of a quarter of a second."""
    import av

    from reelcap.datasets.synthetic.shapes import write_video

    frames = []
    for number in range(6):
        with av.open(clips / f"synthetic-train-000{number}.mp4") as container:
            frames += [frame.to_image() for frame in container.decode(video=0)]
    write_video(tmp_path / "film.mp4", frames + frames[-1:] * 2)
    return tmp_path / "film.mp4"
