import pytest

from reelcap.base.errors import ReelcapError
from reelcap.eval.predictions.ids import match_predictions


@pytest.mark.parametrize(
    ("given", "reference_ids", "expected"),
    [
        (1301, ["vid301", "vid1301", "vid11301"], "vid1301"),
        ("0042", ["vid42"], "vid42"),
        (0, ["video0", "video10"], "video0"),
        (7, ["vid7", "7"], "7"),
        (42, ["COCO_val2014_000000000042.jpg"], "COCO_val2014_000000000042.jpg"),
        (4, ["clip1.mp4", "clip4.mp4"], "clip4.mp4"),
        ("-ab_1_5", ["-ab_1_5", "cd_2_5"], "-ab_1_5"),
    ],
)
def test_matches_ids(given, reference_ids, expected):
    assert match_predictions([(given, "a")], reference_ids, subset=True) == {expected: "a"}


@pytest.mark.parametrize(
    ("given", "reference_ids", "message"),
    [
        ([5], ["a_5", "b_05"], "ambiguous.*'a_5', 'b_05'"),
        ([1, "vid1"], ["vid1"], "more than one prediction for 'vid1'"),
        (["video1"], ["vid1"], "not in the references: 'video1'.*'vid1'"),
        ([4], ["clip.mp4"], "not in the references"),
        ([""], ["vid0"], "not in the references"),
    ],
)
@pytest.mark.parametrize("subset", [False, True])
def test_refuses_ids(given, reference_ids, message, subset):
    with pytest.raises(ReelcapError, match=message):
        match_predictions([(key, "a") for key in given], reference_ids, subset=subset)


def test_missing_predictions_name_the_first_few_and_the_flag():
    with pytest.raises(ReelcapError, match=r"8 of 9 .*'v1'.*'v5' and 3 more.*--subset"):
        match_predictions([(0, "a")], [f"v{number}" for number in range(9)])
