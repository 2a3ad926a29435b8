"""The whole demo, once, under strace and with no route out."""

import ipaddress
import os
import re

import av
import pytest

import reelcap
from namespaces import OWN_ADDRESS, run_isolated
from reelcap.privacy import NO_TELEMETRY
from support import command

pytestmark = pytest.mark.timeout(1800)
TRACE = 'log=$1; shift; strace -f --seccomp-bpf -qq -e trace=connect,sendto,sendmsg,sendmmsg,bind -s 0 -o "$log" "$@"'
STALE_CLUSTER = f'mkdir "$RAY_TMPDIR/ray"; printf {OWN_ADDRESS}:6379 > "$RAY_TMPDIR/ray/ray_current_cluster"; '
OPPOSITE = {"left": "right", "right": "left", "up": "down", "down": "up"}


def addresses(log):
    found = re.findall(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"', log.read_text())
    return {ipaddress.ip_address((v4 or v6).removeprefix("::ffff:")) for v4, v6 in found}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    # A user's environment: MLflow is silent under pytest and in CI, and importing reelcap here has set its switches.
    environment = {name: os.environ[name] for name in ("PATH", "LANG") if name in os.environ} | {"HOME": str(folder)}
    assert not environment.keys() & NO_TELEMETRY.keys()
    arguments = folder / "strace.log", *command("demo", "--out", folder / "out")
    result = run_isolated(STALE_CLUSTER + TRACE, *arguments, env=environment)
    return folder, result.stdout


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
        assert words in demo[1]


def test_the_model_looks_at_the_clips(demo):
    out = demo[0] / "out"
    seen, shuffled = (
        reelcap.evaluate(out / "run/model", data=out / "shards", shuffle=shuffle, meteor=False).scores.cider
        for shuffle in (False, True)
    )
    assert seen >= 3 * shuffled > 0


def test_playing_a_clip_backwards_changes_its_motion_word(demo, tmp_path):
    out = demo[0] / "out"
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
