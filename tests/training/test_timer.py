"""Where a step's time goes. No test here depends on how long anything takes."""

import json
from types import SimpleNamespace

import pytest
import torch

from reelcap.training.engine.timer import StepTimer
from reelcap.training.tracking.events import StepEvent
from support import CPU, train_here

PARTS = {"data", "forward", "backward", "optimiser"}
SELF_CRITICAL_PARTS = PARTS | {"sampling", "reward_wait"}


def test_a_part_leaves_out_the_parts_within_it(monkeypatch):
    now = SimpleNamespace(seconds=0)
    monkeypatch.setattr("reelcap.training.engine.timer.time", SimpleNamespace(perf_counter=lambda: now.seconds))
    clock = StepTimer(CPU)
    now.seconds += 1
    with clock.part("forward"):
        now.seconds += 2
        with clock.part("sampling"):
            now.seconds += 4
        now.seconds += 8
    assert clock.lap() == {"time/other": 1, "time/forward": 10, "time/sampling": 4, "time/step": 15}
    now.seconds += 16
    assert clock.lap() == {"time/other": 16, "time/step": 16}


def test_on_a_gpu_a_part_is_charged_for_the_work_that_it_queued(monkeypatch):
    stream = SimpleNamespace(milliseconds=0, waits=0)

    class Event:
        def __init__(self, enable_timing):
            self.moment = stream.milliseconds if enable_timing else None

        def synchronize(self):
            stream.waits += 1

        def elapsed_time(self, end):
            return end.moment - self.moment

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(record_event=lambda event: event))
    clock = StepTimer(torch.device("cuda"))
    for name, milliseconds in [("forward", 250), ("backward", 1000), ("forward", 250)]:
        with clock.part(name):
            stream.milliseconds += milliseconds
    assert stream.waits == 0
    assert clock.lap() == {"time/other": 0, "time/forward": 0.5, "time/backward": 1, "time/step": 1.5}
    assert stream.waits == 1


@pytest.mark.usefixtures("process_group")
@pytest.mark.slow
def test_each_step_reports_its_parts_and_a_trace_changes_nothing(feature_shards, tmp_path):
    overrides = {"plain": {}, "traced": {"profile.steps": 2, "profile.after": 1}}
    plain, traced = (
        [event for event in train_here(feature_shards, tmp_path / name, own) if isinstance(event, StepEvent)]
        for name, own in overrides.items()
    )
    assert [step.metrics["loss/total"] for step in traced] == [step.metrics["loss/total"] for step in plain]
    expected = {"xe": PARTS, "scst": SELF_CRITICAL_PARTS}
    for step in plain:
        times = {name[5:]: value for name, value in step.metrics.items() if name.startswith("time/")}
        assert times.pop("step") == pytest.approx(sum(times.values()))
        assert times.keys() == expected[step.stage] | {"checkpoint_wait", "other"}

    assert not (tmp_path / "plain" / "traces").exists()
    for stage, parts in expected.items():
        trace = json.loads((tmp_path / "traced" / "traces" / f"{stage}.json").read_text())
        names = [event.get("name") for event in trace["traceEvents"]]
        assert {part: names.count(part) for part in parts} == dict.fromkeys(parts, 2)
