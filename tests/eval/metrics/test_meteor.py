import os
from pathlib import Path

import pytest
from pycocoevalcap.meteor import meteor as reference

from reelcap.eval.metrics.meteor import MeteorUnavailable, meteor_scores


def assert_ended(pid_file):
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid_file.read_text()), 0)


def test_equals_pycocoevalcap_despite_separators_and_writes_nothing_beside_the_jar(quick_java):
    sentences = ["a child is cycling", "", "two cats sleep in a café", "many cook"]
    references = [
        ["a kid rides a bike", "a child cycles"],
        ["rain falls"],
        ["cats sleeping at the café"],
        ["", "a lot of men cook"],
    ]
    scorer = reference.Meteor()
    expected, _ = scorer.compute_score(dict(enumerate(references)), {row: [s] for row, s in enumerate(sentences)})
    del scorer  # ends its JVM

    sentences[0] = "a child ||| is\ncycling"
    references[0][0] = "a kid\rrides ||| a\u2028bike"
    folder = Path(reference.__file__).parent
    changed_at = folder.stat().st_mtime_ns
    assert meteor_scores(sentences, references)[-1] == pytest.approx(expected, abs=1e-12)
    assert folder.stat().st_mtime_ns == changed_at


@pytest.mark.skipif("REELCAP_DATA" in os.environ, reason="the published scores check the whole table")
@pytest.mark.slow
def test_the_whole_paraphrase_table_loads(java):
    assert meteor_scores(["numerous"], [["a large number of"]])[-1] > 0.1


def test_the_jvm_is_ended_after_success(fake_java):
    pid_file = fake_java("input(); print('1 2', flush=True); input(); print('0.5\\n0.25', flush=True); time.sleep(600)")
    assert meteor_scores(["a"], [["a"]])[-1] == 0.25
    assert_ended(pid_file)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("sys.exit('Picked up OPTIONS\\nbad heap size\\nat Main')", "Java failed: bad heap size$"),
        ("print('Error occurred during initialization of VM')", "initialization of VM"),
        ("input(); print('1 2', flush=True); os._exit(1)", "stopped without a message"),
        pytest.param("time.sleep(600)", "no answer for 2 seconds", marks=pytest.mark.slow),
        pytest.param("os.fork(); time.sleep(600)", "no answer for 2 seconds", marks=pytest.mark.slow),
    ],
    ids=["fails-to-start", "complains-on-stdout", "dies-midway", "stalls", "stalls-behind-a-wrapper"],
)
def test_a_failing_jvm_gives_a_reason_and_never_hangs(fake_java, body, reason):
    pid_file = fake_java(body)
    larger_than_a_pipe = "word " * 100_000
    with pytest.raises(MeteorUnavailable, match=reason):
        meteor_scores([larger_than_a_pipe] * 2, [["a"]] * 2, timeout=2 if "sleep" in body else 60)
    assert_ended(pid_file)


def test_java_that_cannot_run(fake_java, tmp_path):
    fake_java("")
    (tmp_path / "java").write_bytes(b"not a program")
    with pytest.raises(MeteorUnavailable, match="did not start"):
        meteor_scores(["a"], [["a"]])


def test_without_java(fake_java):
    with pytest.raises(MeteorUnavailable, match="needs Java"):
        meteor_scores(["a"], [["a"]], "en-GB")


def test_other_languages():
    with pytest.raises(MeteorUnavailable, match="English only"):
        meteor_scores(["ein hund"], [["ein hund"]], "de")
