import os
import pickle
import random
import select
import signal
import subprocess
import sys

import numpy as np
import pytest
from pycocoevalcap.meteor.meteor import Meteor

from reelcap.base.errors import ReelcapError
from reelcap.eval.metrics import jvm
from reelcap.eval.metrics.meteor import find_jar
from reelcap.eval.rewards import MetricRewards
from reelcap.eval.rewards import meteor as meteor_reward
from reelcap.eval.rewards.meteor import normalize_for_meteor
from reelcap.eval.text.tokenize import tokenize

REFERENCES = {
    "x": ["A kid rides a bike.", "A child's cycling in a T-shirt", "A kid rides a bike."],
    "y": ["Two U.S. men don't cook at the café", "a lot of people are preparing food"],
}
SENTENCES = ["a child is on a bicycle", "a kid's t shirt", "many persons cooked", "two us men ||| do not\ncook"]
SAMPLES = ["x", "x", "y", "y"], SENTENCES, [True] * 4
# Answers as the jar does, with each sentence's length as its score, and keeps the requests.
COUNTING_JAVA = """
for line in sys.stdin:
    verb, *fields = line.strip().split(" ||| ")
    if verb == "SCORE":
        with open(sys.argv[0] + ".log", "a") as log: print(fields[-1], file=log)
    print(*([len(fields[-1])] if verb == "SCORE" else [*fields, 0]), sep="\\n", flush=True)
"""


@pytest.fixture(autouse=True)
def server():
    server, _ = meteor_reward.process_meteor(os.getpid())
    server.close()
    yield server
    server.close()


def fresh_reward():
    return pickle.loads(pickle.dumps(MetricRewards(REFERENCES, "en", ["meteor"])))


def test_equals_pycocoevalcap(quick_java):
    reward = fresh_reward()
    assert reward(["x"], [""], [True]) == 0  # both JVMs load at the same time
    references = {row: [tokenize(text) for text in REFERENCES[clip_id]] for row, clip_id in enumerate(SAMPLES[0])}
    _, expected = Meteor().compute_score(references, {row: [tokenize(text)] for row, text in enumerate(SENTENCES)})
    np.testing.assert_allclose(reward(*SAMPLES)[:, 0], expected, rtol=1e-6)


def test_normalising_equals_the_jars(java):
    pieces = [*"as1é中ж×😀...,,''`‘’“”–--/&    ", "v", "vs.", "rev", "pp.", "e.g.", "n't", "dog"]
    rng = random.Random(0)
    texts = [" ".join("".join(rng.choices(pieces, k=rng.randrange(12))).split()) for _ in range(20_000)]
    command = [java, "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8", "-cp", find_jar()]
    command += ["edu.cmu.meteor.util.Normalizer", "en", "true"]
    expected = subprocess.check_output(command, input="\n".join(texts) + "\n", encoding="utf-8").splitlines()
    assert [normalize_for_meteor(text) for text in texts] == expected


@pytest.mark.parametrize(
    ("moment", "sent"), [("between", signal.SIGKILL), ("during", signal.SIGKILL), ("during", signal.SIGSTOP)]
)
@pytest.mark.slow
def test_a_killed_or_hung_jvm_is_replaced(quick_java, server, monkeypatch, moment, sent):
    monkeypatch.setattr(server, "_timeouts", (60.0, 2.0))
    expected = fresh_reward()(*SAMPLES)
    first_pid, check = server.jvm.pid, jvm.Jvm._check

    def signal_at_an_answer(self, line):
        if self.pid == first_pid:
            os.kill(first_pid, sent)
        return check(self, line)

    if moment == "between":
        os.kill(first_pid, sent)
    else:
        monkeypatch.setattr(jvm.Jvm, "_check", signal_at_an_answer)
    assert expected.all()
    np.testing.assert_array_equal(fresh_reward()(*SAMPLES), expected)
    assert server.jvm.pid != first_pid
    with pytest.raises(ProcessLookupError):
        os.kill(first_pid, 0)


@pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="waits for a process that is not a child")
@pytest.mark.parametrize("hung", [False, True])
def test_the_jvm_ends_when_its_process_is_killed(quick_java, fake_java, hung):
    if hung:
        fake_java("input(); print(1, flush=True); input(); print('1\\n1', flush=True); time.sleep(120)")
    code = (
        "import os; from reelcap.eval.rewards.meteor import process_meteor; server, _ = process_meteor(os.getpid());"
        "server.score(['a'], [['a']]); print(server.jvm.pid, flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        handle = os.pidfd_open(int(owner.stdout.readline()))
        owner.kill()
    ended, _, _ = select.select([handle], [], [], 60)
    os.close(handle)
    assert ended


def test_a_lasting_failure_is_reported(fake_java):
    fake_java("sys.exit('no room for the heap')")
    with pytest.raises(ReelcapError, match=r"3 times in a row: Java failed: no room for the heap.*leave meteor out"):
        fresh_reward()(*SAMPLES)


def test_one_jvm_scores_each_sentence_once_while_it_is_cached(fake_java, server, monkeypatch, tmp_path):
    fake_java(COUNTING_JAVA)
    monkeypatch.setattr(meteor_reward, "CACHE_SIZE", 2)
    reward, pids = fresh_reward(), set()
    for sentences in (["b", "cc", "b", "CC."], ["b", "ddd"], ["b", "cc"]):
        rewards = reward(["x"] * len(sentences), sentences, [True] * len(sentences))
        assert list(rewards[:, 0]) == [len(text.rstrip(".")) for text in sentences]
        pids.add(server.jvm.pid)
    assert (tmp_path / "java.log").read_text().split() == ["b", "cc", "ddd", "cc"]
    assert len(pids) == 1


def test_an_interrupted_call_leaves_no_answers_for_the_next(fake_java, monkeypatch):
    fake_java(COUNTING_JAVA)
    reward = fresh_reward()

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(jvm.Jvm, "_check", interrupt)
        reward(["x"] * 500, [f"word{number}" for number in range(500)], [True] * 500)
    assert reward(["x"], ["cc"], [True]) == 2


def test_a_batch_larger_than_both_pipes_does_not_block(fake_java):
    fake_java("for line in sys.stdin: print(line, end='', flush=True)")
    lines = [" ".join([str(number)] * 100) for number in range(2000)]
    echo = jvm.Jvm(["java"], 60, 60)
    assert echo.ask(lines, len(lines)) == lines
    echo.close()
