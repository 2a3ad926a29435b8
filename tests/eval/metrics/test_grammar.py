import pytest

from reelcap.eval.metrics.grammar import is_broken
from reelcap.eval.rewards import MetricRewards
from reelcap.eval.scores import score_captions, score_in_blocks
from reelcap.eval.text.tokenize import tokenize

BROKEN = [
    "a cartoon characters are talking to a spongebob",
    "A man are singing.",
    "a kids on a stage",
    "a cartoon characters talking",
    "two young girls is dancing",
    "two man are talking",
    "a woman is cooking a food",
    "men are playing a basketball",
    "a animated dog runs",
    "an woman sings",
    "a man is in the a car",
    "a man is is cooking",
    "a woman is talks about cars",
    "a man is showing a computer parts",
    "there is a man is riding",
    "a military military man runs",
    "a man with a",
    "a man with a dog is walking on",
    "a man and a man and a man",
    "",
]
SOUND = [
    "a group of people are dancing",
    "a man and a woman are talking",
    "a few people are cooking",
    "a young couple are walking",
    "a man talks to a sports fan about a series of games",
    "a man plays a basketball game in a dress",
    "a news anchor in a uniform waits an hour for an SUV",
    "a boy sleeps while others look on",
    "A man walks in. The children are asleep.",
    "He chose plan A. Is it working?",
    "a man points at the on-screen map",
    "a video shows cats are playing",
    "a dog running",
    "A",
    "Yes, it is.",
    "The light is on.",
    "Option A is correct.",
    "A man starts singing",
    "A woman sits playing the piano",
    "A guy with a backpack on",
    "A car drives by",
    "a cup to drink from",
    "A man is with a dog",
    "A music and dance show",
    "a very very old man in a suit talks",
    "there is a man who is riding",
]


@pytest.mark.parametrize("caption", BROKEN + SOUND)
def test_the_usual_slips_are_found(caption):
    assert is_broken(caption, tokenize(caption, "en"), "en") == (caption in BROKEN)


def test_only_loops_and_silence_count_in_other_languages():
    captions = ["vamos a escuchar a", "un perro un perro un perro", ""]
    assert [is_broken(caption, caption, "es") for caption in captions] == [False, True, True]


def test_the_rewards_for_reading():
    rewards = MetricRewards({"v": ["a dog runs"]}, "en", ["grammar", "no_repeats"])
    found = rewards(
        ["v"] * 4, ["a dog runs", "a dog runs", "a dogs are here", "a dog by a dog"], [True, False, True, True]
    )
    assert found.tolist() == [[1, 1], [0, 1], [0, 1], [1, 0.75]]
    assert MetricRewards({"v": ["Switch on."]}, "en", ["grammar"])(
        ["v"] * 2, ["switch on", "go on"], [True] * 2
    ).tolist() == [[1], [0]]


def test_readable_cider_pays_nothing_for_a_broken_caption_and_less_for_a_stock_phrase():
    references = [[f"the thing{n} is red"] for n in range(8)]

    def scores(change):
        captions = [change(n, own[0]) for n, own in enumerate(references)]
        found, parts = score_in_blocks(captions, references.__iter__, "en", readable=True)
        assert sum(parts) / 8 == pytest.approx(found["readable_cider"])
        return found

    assert scores(lambda n, text: text)["readable_cider"] == pytest.approx(1000)
    broken = scores(lambda n, text: f"{text} with a" if n < 2 else text)
    assert broken["broken"] == 0.25 and broken["readable_cider"] == pytest.approx(750) and broken["cider"] > 850
    stock = scores(lambda n, text: f"{text} talking loudly" if n < 6 else text)
    assert stock["readable_cider"] == pytest.approx(stock["cider"] * (1 - (0.75 - 0.25)))
    assert "readable_cider" not in score_captions({"v": "a dog"}, {"v": ["a dog"]}, meteor=False).as_dict()
