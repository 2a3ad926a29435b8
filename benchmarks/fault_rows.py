"""Each fault: how it is injected, and what must hold afterwards. A row returns its outcome, or raises."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import cached_property
from itertools import groupby
from pathlib import Path

import torch

import reelcap
from fault_jobs import Job, Training
from namespace_cluster import HEAD, Cluster, is_idle, listens, processes, shell, wait_for
from reelcap.base.storage import locate
from reelcap.base.storage.s3_client import s3_client
from reelcap.datasets.synthetic.shapes import write_synthetic_set
from reelcap.inference.archive.journal import journal_folder

WORKER, SPARE, REWARD_ACTOR = "ray::RayTrainWorker", "ray::SpareWorker", "ray::RewardActor"
DRIVER = "python -m reelcap train"
RECIPE, OUTAGE_SECONDS, ARCHIVE_COPIES = "dcrl-tiny", 60, 5
BUILD = {"encoder": "tiny", "frames": 2, "clips_per_shard": 10}
COMMON = {"precision": "fp32", "xe.batch_clips": 5, "scst.batch_clips": 5, "checkpoint.every": 10}
DROPOUT = {"model.dropout": 0.3}
FIXED = COMMON | {"cluster.workers": 2, "xe.steps": 80, "scst.steps": 80}
FIXED |= {"xe.validate_every": 40, "scst.validate_every": 40}
# This is stopped once it has shrunk and grown. Each worker draws its own dropout, so none is used.
ELASTIC = COMMON | {"cluster.workers": [1, 2], "xe.steps": 10**6, "xe.validate_every": 10**6, "scst.steps": 0}
ELASTIC |= {"xe.lr": 1e-4, "deepspeed.zero": 2}
HUB = {"deepspeed.zero": 3, "language.tune": "whole", "data.max_tokens": 12, "decode.beam": 1, "xe.captions": 2}
HUB |= {"scst.samples": 2, "scst.kl": 0.1, "xe.warmup": 10, "xe.decay": "none"}


class Skipped(Exception):
    pass


def need(program: str) -> None:
    if not shutil.which(program):
        raise Skipped(f"{program} is not installed")


def workers() -> list[int]:
    """The two that train. Their spares are younger, and have the same title until they have started."""
    return processes(WORKER)[:2]


class Faults:
    def __init__(self, root: Path) -> None:
        self.root, self.cluster = root, Cluster(root)
        self.clips, self.shards, self.small_disk = root / "clips", root / "shards", root / "small-disk"
        self.runs, self.recipe, self.keys, self.dropout = root, RECIPE, dict[str, object](), DROPOUT
        self.small_disk.mkdir()
        shell(f"mount -t tmpfs -o size=100m small {self.small_disk}")
        write_synthetic_set(self.clips, {"train": 43, "val": 5, "test": 6})
        reelcap.build_shards(self.clips / "captions.jsonl", media=self.clips, out=self.shards, quiet=True, **BUILD)
        self.cluster.start()

    def end_jobs(self) -> None:
        """So that a row that failed leaves the nodes to the next."""
        for driver in processes("python -m reelcap"):
            os.kill(driver, signal.SIGKILL)
        self.cluster.repair()

    @cached_property
    def hub(self) -> "Faults":
        """The same rows on the same cluster, for a tiny hub model with random weights at ZeRO stage 3."""
        sys.path.append(str(Path(__file__).parents[1] / "tests"))
        from chat_models import save_chat_model

        hub = copy(self)
        vars(hub).pop("undisturbed", None)
        hub.runs, hub.shards, hub.recipe, hub.keys, hub.dropout = (
            self.root / "hub",
            self.root / "tokens",
            "tune",
            HUB,
            {},
        )
        build = BUILD | {"encoder": str(save_chat_model("smolvlm", self.root / "chat-model"))}
        reelcap.build_shards(self.clips / "captions.jsonl", media=self.clips, out=hub.shards, quiet=True, **build)
        return hub

    @cached_property
    def undisturbed(self) -> Training:
        training = self._train("undisturbed")
        training.reach(10)
        assert sorted(map(self.cluster.node_of, workers())) == [1, 2], "the workers are not on the two nodes"
        assert list(map(self.cluster.node_of, processes(REWARD_ACTOR))) == [None], "rewards are not on their own node"
        training.job.wait()
        return training

    def commands(self) -> str:
        model, flags = self.undisturbed.run.model_folder(), [f"--{k.replace('_', '-')}={v}" for k, v in BUILD.items()]
        many = self.root / "many"  # enough that one node has not finished before the other begins
        write_synthetic_set(many, {"train": 600, "val": 5, "test": 6})
        alone = reelcap.build_shards(many / "captions.jsonl", media=many, out=self.root / "alone", quiet=True, **BUILD)
        places = many / "captions.jsonl", "--media", many, "--out", self.root / "spread"
        self._on_both_nodes(Job(self.cluster, "build", "shards", "build", *places, *flags), "ray::JobActor")
        assert reelcap.verify_shards(self.root / "spread") == alone
        printed = Job(
            self.cluster, "evaluate", "evaluate", model, "--data", self.shards, "--no-meteor", "--json"
        ).wait()
        scores = json.loads(next(line for line in printed.splitlines() if line.startswith('{"cider"')))
        assert scores["cider"] == reelcap.evaluate(model, data=self.shards, meteor=False, quiet=True).scores.cider
        variants = {"plain": {"train": {"model.context": False}}, "context": {}}
        settings = COMMON | {"xe.steps": 10, "scst.steps": 0, "cluster.workers": 1}
        (self.root / "set.yaml").write_text(json.dumps({"recipe": RECIPE, "settings": settings, "variants": variants}))
        places = self.root / "set.yaml", "--data", self.shards, "--out", self.root / "comparison"
        compare = Job(self.cluster, "compare", "compare", *places, "--seeds=1", "--parallel=2", "--no-meteor")
        assert "| context" in self._on_both_nodes(compare, WORKER)
        return "Building and comparing use both nodes at once. The shards and the scores equal those of one process"

    def preflight(self) -> str:
        unshared = Path(shutil.copytree(self.shards, "/mnt/unshared"))
        cases = {
            "the cluster can hold 2": (self.shards, self.root / "big", "cluster.workers=3"),
            f"does not see {unshared}": (unshared, self.root / "blind"),
            "does not see /mnt/out": (self.shards, "/mnt/out"),
            "which Ray deletes": (self.shards, "relative"),
            "cannot log to the MLflow store": (self.shards, self.root / "deaf", f"mlflow.uri=http://{HEAD}:9"),
        }
        seconds = []
        for message, (data, out, *keys) in cases.items():
            started = time.monotonic()
            printed = Job(self.cluster, "refused", "train", RECIPE, "--data", data, "--out", out, *keys).wait(False)
            seconds.append(time.monotonic() - started)
            assert message in printed and "Traceback" not in printed, printed[-2000:]
        places = "--data", self.shards, "--out", self.root / "dry"
        plan = Job(self.cluster, "dry-run", "train", RECIPE, *places, "--dry-run").wait()
        assert "# training: 2 workers with 1 CPU on reelcap_trainer nodes" in plan and not (self.root / "dry").exists()
        return f"Five kinds are refused with the remedy, {min(seconds):.0f} to {max(seconds):.0f} s after submission"

    def worker(self) -> str:
        training = self._disturbed("worker")
        for step, victim, fault in ((20, 0, signal.SIGKILL), (90, 1, signal.SIGKILL), (120, 0, signal.SIGSTOP)):
            training.reach(step)
            os.kill(workers()[victim], fault)
        assert training.job.wait().count("Training on 2 of 2 workers") == 3
        return f"A new step after at most {training.longest_pause():.0f} s. {self._same_bits(training)}"

    def driver(self) -> str:
        training = self._disturbed("driver")
        for step in (30, 130):
            self._kill_driver(training, step)
            training.submit()
        assert "Resuming" in training.job.wait()
        return self._same_bits(training)

    def reward(self) -> str:
        training = self._disturbed("reward")
        for step, fault in ((90, signal.SIGKILL), (120, signal.SIGSTOP)):
            training.reach(step)
            (actor,) = (one for one in processes(REWARD_ACTOR) if self.cluster.node_of(one) is None)
            os.kill(actor, fault)
        assert "Training on" not in training.job.wait(), "the workers restarted"
        with suppress(ProcessLookupError):
            os.kill(actor, signal.SIGKILL)
        rewards = [[step.metrics.get("reward/mean") for step in each.steps()] for each in (training, self.undisturbed)]
        assert rewards[0] == rewards[1], "the rewards differ"
        longest = max(step.metrics["time/step"] for step in training.steps())
        return f"The same rewards, and no worker restarts; one step took {longest:.0f} s. {self._same_bits(training)}"

    def checkpoint(self) -> str:
        training = self._disturbed("checkpoint")
        training.reach(10)
        pair, folder = workers(), Path(training.run.checkpoints.folder)

        def send(number: int) -> None:
            for worker in pair:
                os.kill(worker, number)

        def is_saving() -> bool:
            newest = max(folder.glob("step-*"))
            return not (newest / "checkpoint.json").exists() and any(newest.iterdir())

        def frozen_while_saving() -> bool:
            if not is_saving():
                return False
            send(signal.SIGSTOP)
            time.sleep(0.1)
            if not (caught := is_saving()):
                send(signal.SIGCONT)
            return caught

        wait_for(frozen_while_saving, "a checkpoint to begin", pause=0.002)
        send(signal.SIGKILL)
        assert "was unfinished or damaged" in self._kill_driver(training, 100)
        newest = folder / f"step-{training.saved_step():09d}"
        with (newest / "optimizer.safetensors").open("r+b") as file:
            file.seek(-64, os.SEEK_END)
            file.write(b"\1" * 64)
        training.submit()
        assert f"{newest} was unfinished or damaged" in training.job.wait()
        return f"The previous one is used each time, with a warning. {self._same_bits(training)}"

    def disk(self) -> str:
        training = self._disturbed("disk", out=self.small_disk / "run")
        training.reach(20)
        filler = ["dd", "if=/dev/zero", f"of={self.small_disk / 'filler'}", "bs=64k", "oflag=append", "conv=notrunc"]
        while training.job.process.poll() is None:  # pruning makes room again
            subprocess.run(filler, capture_output=True)
            time.sleep(0.2)
        printed = training.job.wait(succeeds=False)
        assert "the disk is full" in printed and "Traceback" not in printed, printed[-2000:]
        (self.small_disk / "filler").unlink()
        training.submit()
        assert "Resuming" in training.job.wait()
        return f"An error that says so; with room again, it resumes. {self._same_bits(training)}"

    def mlflow(self) -> str:
        command = ["mlflow", "server", "--host", HEAD, "--workers", "1", "--allowed-hosts", f"{HEAD}:5000"]
        command += [
            "--backend-store-uri",
            f"sqlite:///{self.root}/server.db",
            "--artifacts-destination",
            str(self.root),
        ]
        command = ["env", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false", *command]
        server = self._serve("mlflow", command, 5000)
        training = self._disturbed("mlflow", **{"mlflow.uri": f"http://{HEAD}:5000"})
        training.reach(30)
        server.kill()
        time.sleep(OUTAGE_SECONDS)
        assert training.saved_step() > 50, "training waited for MLflow"
        server = self._serve("mlflow", command, 5000)
        training.job.wait()
        outcome = f"Training goes on. {self._same_bits(training)}"
        server.kill()
        return outcome

    def s3(self) -> str:
        server = self._serve_s3()
        s3_client().request("create_bucket", Bucket="faults")
        reelcap.build_shards(
            self.clips / "captions.jsonl", media=self.clips, out="s3://faults/shards", quiet=True, **BUILD
        )
        training = self._disturbed("s3", data="s3://faults/shards", out="s3://faults/run")
        training.reach(30)
        server.kill()
        time.sleep(OUTAGE_SECONDS)
        server = self._serve_s3()
        assert "Training on" not in training.job.wait(), "the workers restarted"
        outcome = f"With shards and output there, training waits, and no worker restarts. {self._same_bits(training)}"
        assert locate("s3://faults/run/model/config.json").is_file()
        server.kill()
        return outcome

    def archive(self) -> str:
        server, model = self._serve_s3(), Path(__file__).parents[1] / "tests/released/format-1/models/frames"
        s3_client().request("create_bucket", Bucket="archive")
        for number, clip in enumerate(sorted(self.clips.glob("*.mp4")) * ARCHIVE_COPIES):
            s3_client().request("put_object", Bucket="archive", Key=f"videos/{number}.mp4", Body=clip.read_bytes())
        expected, out = locate("s3://archive/alone.jsonl"), locate("s3://archive/captions.jsonl")
        rows = reelcap.caption_archive(model, "s3://archive/videos", window=0.25, out=expected, quiet=True).rows
        command = "caption", model, "s3://archive/videos", "--window=0.25", "--workers=2", "--out", out

        def wait_for_commits(job: Job, more: int) -> float:
            def commits() -> int:
                assert job.process.poll() is None, f"the job ended early: {job.log.read_text()[-3000:]}"
                return len(list(journal_folder(out).glob("part-*")))

            wanted, started = commits() + more, time.monotonic()
            wait_for(lambda: commits() >= wanted, "rows", pause=0.3)
            return time.monotonic() - started

        wait_for_commits(job := Job(self.cluster, "archive", *command), 2)
        os.kill(processes("python -m reelcap caption")[0], signal.SIGKILL)
        job.wait(succeeds=False)
        wait_for_commits(job := Job(self.cluster, "archive", *command), 1)
        actors = processes("ray::MapWorker")
        assert sorted(map(self.cluster.node_of, actors)) == [1, 2], "the actors are not on the two nodes"
        self.cluster.kill_node(1)
        pause = wait_for_commits(job, 2)
        new_rows = int(re.findall(r"of which ([\d,]+) are new", job.wait())[0].replace(",", ""))
        assert 0 < new_rows < rows and out.read_bytes() == expected.read_bytes(), "the rows differ"
        server.kill()
        self.cluster.start_node(1)
        return (
            f"All {rows:,} rows equal one process's, byte for byte. The second command captions {new_rows:,}, and has "
            f"made two more commits {pause:.0f} s after the node's loss"
        )

    def cut_off(self) -> str:
        need("nft")
        return self._shrink_and_grow("cut-off", lambda: self.cluster.cut_off(1), lambda: self.cluster.reconnect(1))

    def node(self) -> str:
        return self._shrink_and_grow("node", lambda: self.cluster.kill_node(1), lambda: self.cluster.start_node(1))

    def apart(self) -> str:
        isolate = self.cluster.isolate_nodes
        return self._shrink_and_grow("apart", isolate, lambda: isolate(False), warning="cannot reach node")

    def starting(self) -> str:
        outcome = self._while_starting("starting", lambda: self.cluster.kill_node(2), "has been silent")
        self.cluster.start_node(2)
        return outcome

    def starting_apart(self) -> str:
        outcome = self._while_starting("starting-apart", self.cluster.isolate_nodes, "cannot reach node")
        self.cluster.isolate_nodes(False)
        return outcome

    def _while_starting(self, name: str, fault: Callable[[], None], warning: str) -> str:
        training = self._elastic(name)
        wait_for(lambda: len(workers()) == 2, "the workers' processes", pause=0.02)
        fault()
        lost_at = time.time()
        training.reach(10, workers=1)
        assert warning in (printed := training.job.stop()), printed[-2000:]
        return f"One worker takes a step after {training.first_step_at(1) - lost_at:.1f} s"

    def _shrink_and_grow(
        self, name: str, lose: Callable[[], None], regain: Callable[[], None], warning: str = "has been silent"
    ) -> str:
        training = self._elastic(name)
        training.reach(20, workers=2)
        wait_for(lambda: sum(map(is_idle, processes(SPARE))) == 2, "the spares' imports")
        lose()
        lost_at = time.time()
        training.reach(training.saved_step() + 1, workers=1)
        regain()
        training.reach(training.saved_step() + 1, workers=2)
        printed = training.job.stop()
        seconds = training.first_step_at(1) - lost_at
        steps, (expected, weights) = training.steps(), training.in_one_process(self.runs / f"{name}-alone")
        assert warning in printed and f"resumes after step {len(steps)}." in printed, printed[-2000:]
        assert [count for count, _ in groupby(step.metrics["cluster/workers"] for step in steps)] == [2, 1, 2]
        assert [(step.step, step.digest) for step in steps] == [(step.step, step.digest) for step in expected]
        difference = max(float((weight - weights[key]).abs().max()) for key, weight in training.weights().items())
        assert difference < 1e-4, f"the weights differ by {difference}"
        training.check_mlflow()
        return (
            f"One worker takes a new step after {seconds:.1f} s; later two go on. All {len(steps)} steps have the "
            f"clips of one undisturbed process, and the weights differ from its by {difference:.0e}"
        )

    def _on_both_nodes(self, job: Job, title: str) -> str:
        """Wait for a job that must at some time have such a process on each node."""
        seen = set()
        while job.process.poll() is None:
            with suppress(OSError):
                seen.add(frozenset(map(self.cluster.node_of, processes(title))))
            time.sleep(0.2)
        printed = job.wait()
        assert {1, 2} in seen, f"{title} was never on both nodes, only on {[set(nodes) for nodes in seen]}"
        return printed

    def _train(self, name: str, data: object = None, out: object = None, **keys: object) -> Training:
        overrides = FIXED | self.dropout | self.keys | keys
        return Training(self.cluster, self.recipe, data or self.shards, out or self.runs / name, overrides)

    def _elastic(self, name: str) -> Training:
        return Training(self.cluster, self.recipe, self.shards, self.runs / name, ELASTIC | self.keys)

    def _disturbed(self, name: str, **options: object) -> Training:
        _ = self.undisturbed  # which needs the nodes first
        return self._train(name, **options)

    def _same_bits(self, training: Training) -> str:
        torch.testing.assert_close(training.weights(), self.undisturbed.weights(), atol=0, rtol=0)
        training.check_mlflow()
        return "Bit-identical weights; one MLflow run has every step once"

    def _kill_driver(self, training: Training, step: int) -> str:
        training.reach(step)
        os.kill(processes(DRIVER)[0], signal.SIGKILL)
        return training.job.wait(succeeds=False)

    def _serve_s3(self) -> subprocess.Popen[bytes]:
        need("weed")
        (self.root / "weed").mkdir(exist_ok=True)
        command = ["weed", "server", f"-dir={self.root / 'weed'}", f"-ip={HEAD}", "-s3", "-master.telemetry=false"]
        command += ["-master.volumeSizeLimitMB=256", "-volume.max=64", "-volume.minFreeSpace=100MiB"]
        return self._serve("weed", command, 8333)

    def _serve(self, name: str, command: list[str], port: int) -> subprocess.Popen[bytes]:
        """In a namespace of its own, so that a kill takes its children too."""
        server = self.cluster.spawn(name, ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", *command])
        wait_for(lambda: listens(port), name)
        return server


ROWS: dict[str, tuple[str, Callable[[Faults], str]]] = {
    "commands": ("None: `shards build`, `train`, `evaluate` and `compare` as jobs", Faults.commands),
    "preflight": ("A job that cannot work", Faults.preflight),
    "worker": ("A worker is killed, in each stage, and then one is frozen", Faults.worker),
    "driver": ("The driver is killed, and the command is run again", Faults.driver),
    "reward": ("A reward actor is killed, then frozen", Faults.reward),
    "checkpoint": ("A kill during a checkpoint, then a damaged newest one", Faults.checkpoint),
    "disk": ("The disk fills", Faults.disk),
    "mlflow": (f"MLflow is down for {OUTAGE_SECONDS} s", Faults.mlflow),
    "s3": (f"S3 is down for {OUTAGE_SECONDS} s", Faults.s3),
    "cut-off": ("A node is cut off by nftables, and stays alive", Faults.cut_off),
    "node": ("A node is lost, then returns", Faults.node),
    "starting": ("A node is lost while the workers start", Faults.starting),
    "apart": ("Two nodes reach the head, but no longer each other", Faults.apart),
    "starting-apart": ("The same, while the workers start", Faults.starting_apart),
    "archive": ("`caption` on S3: the driver is killed, and then a node of the same command", Faults.archive),
    "hub-worker": ("A hub model at stage 3: the row for a killed worker", lambda faults: faults.hub.worker()),
    "hub-node": ("A hub model at stage 3: the row for a lost node", lambda faults: faults.hub.node()),
}
