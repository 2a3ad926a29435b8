"""The quick start, once and with no route out: the demo under strace, the other commands, and both pages."""

import ipaddress
import json
import os
import re
import shutil
import sys
from pathlib import Path

import av
import pytest
from mlflow import MlflowClient

import reelcap
from namespaces import OWN_ADDRESS, run_isolated
from reelcap.base.privacy import NO_TELEMETRY
from support import command

pytestmark = pytest.mark.timeout(1800)
ROOT = Path(__file__).parents[2]
# strace stops a thread at every system call until it has made a traced one. Each begins with set_robust_list.
TRACED = "connect,sendto,sendmsg,sendmmsg,bind,set_robust_list"
TRACE = f'log=$1; shift; strace -f --seccomp-bpf -qq -e trace={TRACED} -s 0 -o "$log" "$@"'
STALE_CLUSTER = f'mkdir "$RAY_TMPDIR/ray"; printf {OWN_ADDRESS}:6379 > "$RAY_TMPDIR/ray/ray_current_cluster"; '
QUICK_START = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/quickstart.md").read_text(), re.S)
STEPS = 80  # of the quick start's second model
# Each command would otherwise import PyTorch again.
IN_ONE_PROCESS = """
import shlex, sys
from reelcap.cli import main
for line in sys.argv[1:]:
    sys.argv = shlex.split(line, comments=True)
    assert sys.argv[0] == "reelcap", line
    try:
        main()
    except SystemExit as ended:
        assert ended.code == 0, (line, ended.code)
"""
# By default the server starts four workers and a pool for background jobs, each of which imports MLflow.
SMALL_SERVER = "export MLFLOW_WORKERS=1 MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false\n"
OPPOSITE = {"left": "right", "right": "left", "up": "down", "down": "up"}


def addresses(log):
    found = re.findall(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"', log.read_text())
    return {ipaddress.ip_address((v4 or v6).removeprefix("::ffff:")) for v4, v6 in found}


def as_a_user(folder, script, *arguments):
    # A user's environment: MLflow is silent under pytest and in CI, and importing reelcap here has set its switches.
    environment = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "HOME": str(folder),
        "LANG": "C.UTF-8",
        "PYTHONPATH": str(ROOT),
    }
    assert not environment.keys() & NO_TELEMETRY.keys()
    return run_isolated(f'cd "$HOME"\n{script}', *arguments, env=environment)


def in_chromium(folder, page, *arguments, before=""):
    if not shutil.which("chromedriver"):
        pytest.skip("this needs chromium and chromium-driver")
    screenshots = os.environ.get("REELCAP_SCREENSHOTS", folder)
    script = Path(__file__).parents[1] / "browser.py"
    return json.loads(as_a_user(folder, before + 'python "$@"', script, page, *arguments, screenshots).stdout)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, as_a_user(folder, STALE_CLUSTER + TRACE, "strace.log", *QUICK_START[0].split())


@pytest.fixture(scope="module")
def walked(demo):
    """After every command of the quick start but the last, which serves MLflow's pages. It trains for fewer steps."""
    short = f"xe.steps={STEPS} xe.validate_every={STEPS // 2} cluster.threads=1"
    lines = re.sub(r"(?m)^reelcap train .*", rf"\g<0> {short}", "".join(QUICK_START[1:-1])).splitlines()
    return demo[0], as_a_user(demo[0], 'python -c "$@"', IN_ONE_PROCESS, *lines).stdout


def test_the_trace_would_show_a_connection_that_fails(tmp_path):
    attempt = f"import socket; s = socket.socket(); s.settimeout(1); s.connect_ex(('{OWN_ADDRESS}', 9))"
    run_isolated(TRACE, tmp_path / "log", command()[0], "-c", attempt)
    assert addresses(tmp_path / "log") == {ipaddress.ip_address(OWN_ADDRESS)}


def test_it_talks_to_loopback_alone(demo):
    seen = addresses(demo[0] / "strace.log")
    assert seen and [address for address in seen if not address.is_loopback] == []
    assert "htons(53)" not in (demo[0] / "strace.log").read_text()  # a name server may be on loopback too


def test_it_shows_captions_and_scores(demo):
    for words in ("synthetic", "Played backwards", "before the self-critical", "after the self-critical", "mlflow ui"):
        assert words in demo[1].stdout


def test_two_workers_print_nothing_of_their_own(demo):
    ours = ("files hashed ", "clips ", "Training dcrl-tiny", "cross-entropy ", "self-critical ", "validation at step ")
    assert [line for line in demo[1].stderr.splitlines() if not line.startswith(ours)] == []


def test_the_model_looks_at_the_clips(demo):
    out = demo[0] / "reelcap-demo"
    seen, shuffled = (
        reelcap.evaluate(out / "run/model", data=out / "shards", shuffle=shuffle, meteor=False).scores.cider
        for shuffle in (False, True)
    )
    assert seen >= 3 * shuffled > 0


def test_playing_a_clip_backwards_changes_its_motion_word(demo, tmp_path):
    out = demo[0] / "reelcap-demo"
    originals = sorted(out.glob("synthetic-clips/synthetic-test-????.mp4"))[:40]
    for path in originals:
        with av.open(path) as source, av.open(tmp_path / path.name, "w") as target:
            stream = target.add_stream("h264", 8, width=96, height=96)
            for frame in reversed(list(source.decode(video=0))):
                target.mux(stream.encode(av.VideoFrame.from_image(frame.to_image())))
            target.mux(stream.encode())
    model = reelcap.CaptionModel(out / "run/model")
    flipped = 0
    for forward, backward in zip(model.caption(originals), model.caption(sorted(tmp_path.iterdir())), strict=True):
        flipped += any(word in forward.split() and other in backward.split() for word, other in OPPOSITE.items())
    assert len(originals) == 40 and flipped >= 38


def test_the_quick_start_leaves_what_it_promises(walked):
    folder, printed = walked
    assert re.search(r"\.mp4\t.*(circle|square|triangle|shape)", printed) and "In two splits: 0" in printed
    assert all((folder / name).stat().st_size for name in ("contact-sheet.png", "reelcap-demo/report.html"))


def test_chromium_shows_the_report(walked):
    page = in_chromium(walked[0], "report", "report.html")
    assert [row[0] for row in page["scores"][1:]] == ["reelcap-demo/nic/model", "reelcap-demo/run/model"]
    assert re.search(rf"^CIDEr +{page['scores'][1][1].split('.')[0]}\.", walked[1], re.M)
    assert page["differences"][1][-1] == "better"
    assert page["picture_widths"] == [448] * 96 and len(page["worst"]) >= 5 and not page["fetched"]
    totals = [sum(int(share[:-1]) for share in word) for word in page["attention"]]
    assert len(totals) > 20 and totals == pytest.approx([100] * len(totals), abs=2)


def test_chromium_finds_both_cider_curves_in_mlflow(walked):
    server = f"{SMALL_SERVER}({QUICK_START[-1].strip()}) > ui.log 2>&1 &\n"
    page = in_chromium(walked[0], "mlflow", f"samples/step-{STEPS:09d}.json", before=server)
    client = MlflowClient(f"sqlite:///{walked[0]}/reelcap-demo/mlflow.db")
    logged = []
    for run in client.search_runs([client.get_experiment_by_name("reelcap").experiment_id]):
        points = sorted((one.step, one.value) for one in client.get_metric_history(run.info.run_id, "val/cider"))
        logged.append([run.info.run_name, *map(list, zip(*points, strict=True))])
    assert [name for name, *_ in sorted(logged)] == ["dcrl-tiny run", "nic-tiny nic"]
    assert sorted(page["curves"]) == sorted(logged)
    assert page["compared"] == ["parcoords"] and min(page["picture_widths"]) > 100
