"""Shards, runs and models on a real S3 server: SeaweedFS, on loopback."""

import hashlib
import multiprocessing
import os
import pickle
import shutil
import socket
import subprocess
import tarfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from pyarrow import parquet

import reelcap
from reelcap import ReelcapError
from reelcap.base.files import exclusive, guarding_writes, sha256_of, size_of, staged_folder, write_file
from reelcap.base.storage import S3Path, lease, locate, s3_client
from reelcap.base.storage.cache import node_cache
from reelcap.base.storage.folders import MODEL
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.models.weights import read_tensors
from reelcap.training.tracking.events import StepEvent
from support import prepare, train_here

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("weed"), reason="this needs SeaweedFS, the program `weed`"),
]
PORTS = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]


class Server:
    def __init__(self, folder):
        with ExitStack() as stack:
            free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in PORTS]
        self.folder, self.address = folder, f"http://127.0.0.1:{free[0]}"
        self.line = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
        self.line += [f"-{name}={port}" for name, port in zip(PORTS, free, strict=True)]
        self.line += ["-s3.port.iceberg=0", "-master.telemetry=false", "-master.volumeSizeLimitMB=256"]
        self.line += ["-volume.max=64", "-volume.minFreeSpace=100MiB"]

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self.line, cwd=self.folder, stdout=log, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("weed"))
    settings = {"ENDPOINT_URL": server.address, "EC2_METADATA_DISABLED": "true", "DEFAULT_REGION": "us-east-1"}
    settings |= {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}
    settings |= dict.fromkeys(("CONFIG_FILE", "SHARED_CREDENTIALS_FILE"), os.devnull)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_") or "proxy" in name.lower()]:
            patch.delenv(name)
        for name, value in settings.items():
            patch.setenv(f"AWS_{name}", value)
        s3_client.RetryingS3.clear_instance_cache()
        server.start()
        try:
            s3_client.s3_client().request("create_bucket", Bucket="tests", seconds=120)
            yield server
        finally:
            server.kill()
            s3_client.RetryingS3.clear_instance_cache()


@pytest.fixture
def folder(server):
    return locate(f"s3://tests/{uuid.uuid4().hex}/a b")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REELCAP_CACHE", str(tmp_path / "cache"))
    node_cache.cache_clear()
    yield tmp_path / "cache"
    node_cache.cache_clear()


@pytest.fixture
def shards(clips, timm_encoder, folder):
    options = {"encoder": timm_encoder, "frames": 3, "clips_per_shard": 10}
    reelcap.build_shards(clips / "captions.jsonl", media=clips, out=str(folder / "shards"), **options)
    return folder / "shards"


@pytest.fixture
def quick_leases(monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.2)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 3)


def test_a_run_on_s3_equals_one_on_disk(shards, folder, feature_shards, clips, process_group, tmp_path):
    assert reelcap.verify_shards(str(shards)) == reelcap.verify_shards(feature_shards)
    out, here, overrides = folder / "run", tmp_path / "run", {"checkpoint.every": 2, "model.dropout": 0.3}

    def crash(event):
        if isinstance(event, StepEvent) and event.step == 5:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        train_here(shards, out, overrides, crash)
    # An upload that broke off has no document.
    write_file(out / "checkpoints/step-000000006/weights.safetensors", b"half")
    write_file(note := out / "checkpoints/step-000000004/notes.txt", b"mine")
    assert prepare(shards, out, overrides).train_state().step == 4
    train_here(shards, out, overrides)
    assert note.read_bytes() == b"mine"
    note.unlink()
    train_here(feature_shards, here, overrides)
    assert [path.name for path in (out / "checkpoints").iterdir()] == ["step-000000008", "step-000000010"]
    ends = (read_tensors(run / "checkpoints/step-000000010/weights.safetensors") for run in (out, here))
    torch.testing.assert_close(*ends, atol=0, rtol=0)

    remote = reelcap.evaluate(f"{out}/model/", data=str(shards), predictions=f"{out}/test.json", meteor=False)
    local = reelcap.evaluate(here / "model", data=feature_shards, predictions=here / "test.json", meteor=False)
    assert remote == local and (out / "test.json").read_bytes() == (here / "test.json").read_bytes()
    clip = "synthetic-test-0000"
    assert reelcap.caption(f"{out}/model", clips / f"{clip}.mp4") == [local.captions[clip]]


def test_samples_are_fetched_once_and_a_cut_shard_is_named(shards, cache):
    reader = ShardFolder(shards)
    places = reader.positions("train")[:10]
    ids = [sample.id for sample in reader.read_many(places)]
    write_file(shards / "train-00000.tar", (shards / "train-00000.tar").read_bytes()[:2000])
    assert [sample.id for sample in ShardFolder(shards).read_many(places)] == ids
    shutil.rmtree(cache)
    for read in (lambda: reader.read(*places[0]), lambda: reader.read(*places[9]), lambda: reader.check_sizes("train")):
        with pytest.raises(ReelcapError, match=r"cut or altered: train-00000\.tar"):
            read()


def test_an_outage_is_waited_out_and_is_no_missing_file(server, folder, monkeypatch):
    write_file(folder / "old", b"old")
    server.kill()
    with ThreadPoolExecutor() as pool:
        try:
            with pytest.raises(ReelcapError, match="AWS_ENDPOINT_URL"):
                locate(str(folder))
            old = folder / "old"
            for ask in (old.exists, old.is_file, folder.is_dir, lambda: list(folder.glob("*")), lambda: size_of(old)):
                with monkeypatch.context() as patch, pytest.raises(ReelcapError, match="cannot use"):
                    patch.setattr(s3_client, "RETRY_SECONDS", 0.2)
                    ask()
            reading, writing = pool.submit((folder / "old").read_bytes), pool.submit(write_file, folder / "new", b"new")
            time.sleep(1)
            assert not reading.done() and not writing.done()
        finally:
            server.start()
    writing.result()
    assert (reading.result(), (folder / "new").read_bytes()) == (b"old", b"new")


@pytest.fixture
def faults(server, monkeypatch):
    """Send requests through a proxy. Each (text, fault) in the list spoils the next request whose line has the text."""
    pending = []

    class Proxy(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            fault = pending.pop(0)[1] if pending and pending[0][0] in self.requestline else None
            self.close_connection = True
            if fault == "hang up":
                return
            if fault == "busy":
                return self.send_error(503)
            upstream = HTTPConnection(server.address.removeprefix("http://"))
            upstream.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"})
            answer = upstream.getresponse()
            data = answer.read()
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                if name != "Transfer-Encoding":
                    self.send_header(name, value)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(data[: len(data) // 2] if fault == "cut" else data)
            upstream.close()

        do_GET = do_HEAD = do_PUT = do_POST = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        s3_client.RetryingS3.clear_instance_cache()
        yield pending
        proxy.shutdown()
    s3_client.RetryingS3.clear_instance_cache()


def test_each_part_of_an_upload_and_each_broken_body_is_retried(folder, faults, monkeypatch):
    monkeypatch.setattr(s3_client, "LONGEST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr("reelcap.base.files.UPLOAD_PART_BYTES", 5 << 20)
    data = os.urandom(11 << 20)
    faults += [("?uploads", "busy"), *[("partNumber=2", "hang up"), ("partNumber=2", "busy")] * 4, ("POST", "busy")]
    write_file(folder / "large", data)
    faults += [("?uploads", "busy"), ("partNumber=1", "hang up"), ("partNumber=2", "busy"), ("POST", "busy")]
    with (folder / "streamed").open("wb", block_size=5 << 20) as stream:
        stream.write(data[: 6 << 20])
        stream.write(data[6 << 20 :])
    assert not faults and (folder / "streamed").read_bytes() == data
    for read, wanted in ((S3Path.read_bytes, data), (sha256_of, hashlib.sha256(data).hexdigest())):
        faults += [("GET", "cut")] * 6
        assert read(folder / "large") == wanted and not faults


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_path_works_in_other_processes_and_what_they_change_is_seen(folder):
    file = folder / "run [1] é+%20?#*" / "a"
    copy = pickle.loads(pickle.dumps(file))
    assert copy == file == locate(str(file)) and type(copy) is type(file.parent) is S3Path
    assert str(file) == f"{folder}/run [1] é+%20?#*/a" and str(folder).startswith("s3://tests/")
    write_file(file.parent / "b", b"old")
    assert not file.exists() and list(file.parent.glob("*")) == [file.parent / "b"]
    child = multiprocessing.get_context("fork").Process(target=write_file, args=(file, b"new"))
    child.start()
    child.join()
    assert file.is_file() and copy.read_bytes() == b"new" and list(file.parent.iterdir()) == [file, file.parent / "b"]
    assert [size_of(path) for path in (file, file.parent, folder / "absent")] == [3, None, None]
    file.parent.rmdir()
    file.unlink()
    assert (file.parent / "b").is_file() and not (file.parent / "b").is_dir()
    (file.parent / "b").unlink()
    assert not folder.exists()


def test_a_users_objects_whose_names_look_like_addresses_are_left_alone(folder):
    names = ["data:a,b", "model.safetensors", "model.safetensors::old", "std::vector"]
    for name in names:
        folder.fs.request("put_object", Bucket=folder.bucket, Key=f"{folder.key}/{name}", Body=b"mine")
    assert [entry.read_bytes() for entry in folder.glob("data*")] == [b"mine"]
    assert MODEL.own_paths(folder) == [folder / "model.safetensors"]
    (folder / "model.safetensors").unlink()
    listed = folder.fs.request("list_objects_v2", Bucket=folder.bucket, Prefix=f"{folder.key}/")["Contents"]
    assert [entry["Key"].rpartition("/")[2] for entry in listed] == [names[0], *names[2:]]


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("s3://nowhere/shards", "there is no bucket nowhere"),
        ("s3://", "bucket"),
        ("s3://tests/a::b", "without ::"),
        ("S3://tests/nothing/", "s3://tests/nothing is not a finished shard folder: it does not exist"),
        ("gs://tests/shards", "s3://BUCKET/FOLDER"),
    ],
)
def test_a_wrong_address_is_explained(server, address, message):
    with pytest.raises(ReelcapError, match=message):
        reelcap.verify_shards(address)


def test_of_commands_that_start_together_one_may_write(folder, quick_leases):
    with ExitStack() as held, ThreadPoolExecutor(6) as pool:

        def claim(_):
            with suppress(ReelcapError):
                held.enter_context(exclusive(folder))
                return True

        assert list(pool.map(claim, range(6))).count(True) == 1
    assert not (folder / ".lock").exists()


def test_a_killed_command_is_replaced_and_a_replaced_one_writes_no_more(folder, quick_leases):
    write_file(folder / ".lock", uuid.uuid4().bytes + uuid.uuid4().bytes)
    with exclusive(folder):
        write_file(folder / "first", b"")
        write_file(folder / ".lock", b"of the next command")
        with pytest.raises(ReelcapError, match="has taken over"):
            for _ in range(300):
                write_file(folder / "second", b"")
                time.sleep(0.1)
    assert (folder / ".lock").read_bytes() == b"of the next command"


@pytest.mark.parametrize("content", [b"", b"d41d8cd98f00b204e9800998ecf8427e"])
def test_a_users_lock_object_is_not_taken(folder, quick_leases, content):
    write_file(folder / ".lock", content)
    with pytest.raises(ReelcapError, match=r"already holds \.lock"), exclusive(folder):
        pass
    assert (folder / ".lock").read_bytes() == content


@pytest.mark.parametrize("on_s3", [False, True])
def test_a_worker_that_is_given_up_while_it_writes_finishes_no_folder(folder, tmp_path, on_s3):
    target, answers = (folder if on_s3 else tmp_path) / "checkpoint", [True]
    with pytest.raises(IndexError), guarding_writes(answers.pop), staged_folder(target) as scratch:
        for name in ("a.json", "weights"):
            (scratch / name).write_text("")
    assert not answers and not (target / "a.json").exists()


def test_a_rebuild_on_s3_leaves_what_a_new_folder_would_hold(clips, folder, tmp_path):
    rows, options = (clips / "captions.jsonl").read_text().splitlines(), {"encoder": "tiny", "frames": 1}
    for kept, out in ((rows[20:], folder), (rows[18:22], folder), (rows[18:22], tmp_path / "fresh")):
        (tmp_path / "a.jsonl").write_text("\n".join(kept))
        reelcap.build_shards(tmp_path / "a.jsonl", media=clips, out=out, **options)
    assert reelcap.verify_shards(folder) == reelcap.verify_shards(tmp_path / "fresh")
    assert [tar.name for tar in folder.glob("*.tar")] == ["train-00000.tar"]
    assert not (folder / "receipts/next").exists()


def test_media_on_s3_are_captioned_and_built_as_local_ones(folder, clips, model_folder, frame_shards, tmp_path):
    media, names = folder / "media", sorted(file.name for file in clips.glob("*.mp4"))
    for name in names:
        write_file(media / name, (clips / name).read_bytes())
    options = {"encoder": "tiny", "frames": 3, "clips_per_shard": 10, "quiet": True}
    built = reelcap.build_shards(clips / "captions.jsonl", media=str(media), out=tmp_path / "shards", **options)
    assert built == reelcap.verify_shards(frame_shards)

    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(clips / names[0], "inside.mp4")
    write_file(media / "x/a.tar", (tmp_path / "a.tar").read_bytes())
    write_file(folder / "media.jpg", b"a poster, which is not the prefix")
    odd = {"Bucket": media.bucket, "Key": f"{media.key}/z::[1]*%20.mp4"}
    media.fs.request("put_object", **odd, Body=b"")
    out, expected = folder / "a.parquet", reelcap.caption(model_folder, [clips / name for name in names])
    summary = reelcap.caption_archive(model_folder, media, out=out, clips=folder / "clips", quiet=True)
    assert summary.first_failure.failure() == f"{media}/z::[1]*%20.mp4: empty file"
    media.fs.request("put_object", **odd, Body=(clips / names[1]).read_bytes())
    summary = reelcap.caption_archive(model_folder, media, out=out, clips=folder / "clips", quiet=True)
    assert (summary.new_rows, summary.failed) == (1, 0) and len(list((folder / "clips").iterdir())) == 2 * summary.rows
    (tmp_path / "a.parquet").write_bytes(out.read_bytes())
    rows = parquet.read_table(tmp_path / "a.parquet").to_pydict()
    assert rows["caption"] == expected + expected[:2] and rows["media"][-2] == f"{media}/x/a.tar/inside.mp4"

    built = reelcap.build_shards(tmp_path / "a.parquet", out=tmp_path / "again", **options)
    assert sum(built.clips.values()) == summary.rows
    write_file(media / "list.txt", names[2].removesuffix(".mp4").encode())
    assert [row.caption for row in reelcap.CaptionModel(model_folder).describe(media / "list.txt")] == expected[2:3]
    reelcap.report_captions(out, out=tmp_path / "a.html", clips=2)
    assert (tmp_path / "a.html").read_text().count("<img ") == 26
