"""Held-out data stays held out. The media are synthetic."""

import json
import random
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import reelcap
from reelcap.datasets.clips import Clip
from reelcap.datasets.media import duplicates as copies
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.splits import SplitRecord, assign_splits
from reelcap.datasets.synthetic.shapes import write_video

RELEASED = Path(__file__).parents[2] / "released/format-1"


def picture(seed):
    blocks = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(blocks).resize((96, 96), Image.Resampling.BICUBIC)


def pictures(folder, seeds):
    for seed in seeds:
        picture(seed).save(folder / f"{seed}.png", compress_level=1)
    return [{"media": f"{seed}.png"} for seed in seeds]


def fixed_camera(walker, frames=8):
    """One scene, crossed by a figure that covers half a percent of it."""
    x, y = 8 + 13 * (walker % 6), 4 + 14 * (walker // 6)
    for step in range(frames):
        ImageDraw.Draw(frame := picture(0)).rectangle((x + step, y, x + step + 4, y + 9), "black")
        yield frame


def build(folder, rows, out="shards", **options):
    """Return the summary, and each id's split."""
    (folder / "a.jsonl").write_text("".join(json.dumps({"caption": "a card"} | row) + "\n" for row in rows))
    summary = reelcap.build_shards(folder / "a.jsonl", out=folder / out, encoder="tiny", frames=2, **options)
    return summary, stored_splits(folder / out)


def stored_splits(folder):
    shards = ShardFolder(folder)
    return {clip.id: split for split in shards.manifest.splits for clip in shards.clips(split)}


def random_rows(rng, folder, sources):
    """Rows for copies, parts and spellings of some pictures and animations, with the source of each id."""
    rows = []
    for source in sources:
        frames = [picture(10 * source + at) for at in range(1 if source % 3 else 4)]
        for copy in range(rng.randint(1, 3)):
            name, side = f"{rng.getrandbits(24):x}.{'webp' if copy else 'png'}", (96, 64, 48)[copy]
            first, *rest = (frame.resize((side, side)) for frame in frames)
            first.save(folder / name, save_all=bool(rest), append_images=rest, duration=1000, method=0)
            spellings = name, f"./{name}", f"{folder}/{name}", f".\\{name}", name.partition(".")[0]
            for _ in range(rng.randint(1, 2)):
                part = {"start": (start := rng.randint(0, 2)), "end": start + 2} if rest else {}
                rows.append({"id": f"{source}/{len(rows)}", "media": rng.choice(spellings), **part})
    return rows


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_no_source_is_in_two_splits_and_added_rows_move_none(tmp_path, seed):
    rng = random.Random(seed)
    rows = random_rows(rng, tmp_path, range(20 * seed, 20 * seed + 20))
    rng.shuffle(rows)
    before = {}
    for count in (len(rows) // 3, 2 * len(rows) // 3, len(rows)):
        summary, splits = build(tmp_path, rng.sample(rows[:count], count))
        assert len(splits) == count and before.items() <= splits.items()
        assert len({(clip.partition("/")[0], split) for clip, split in splits.items()}) == len(
            {clip.partition("/")[0] for clip in splits}
        )
        assert summary.clips.keys() == {"train", "val", "test"} and not summary.overlaps
        before = splits
    assert build(tmp_path, rows, "forwards")[1] == build(tmp_path, rows[::-1], "backwards")[1]


def test_the_same_holds_with_written_splits_source_videos_and_bridges():
    for seed in range(60):
        rng, clips, alike = random.Random(seed), [], {}
        for number in range(40):
            file, written = rng.randrange(30), rng.choice(["train", "train", "val", "test", *[None] * 30])
            clips.append(Clip(str(number), f"{file}.mp4", written, start=number + 1, source=f"video{file // 2}"))
            alike[str(number)] = f"copy{random.Random(100 * seed + file).randrange(60)}"
        history, before = [], {}
        for count in (10, 25, 40):
            given = rng.sample(clips[:count], count)
            assigned = assign_splits(given, copies=alike, history=history)
            assert assigned == assign_splits(given[::-1], copies=alike, history=history)[::-1]
            splits, written = {clip.id: clip.split for clip in assigned if clip.split}, {c.id: c.split for c in given}
            sharing = defaultdict(set)
            for clip in (clip for clip in assigned if clip.split):
                sharing[clip.source].add(clip.split)
                sharing[alike[clip.id]].add(clip.split)
            for clip in assigned:
                if written[clip.id]:
                    is_taken = written[clip.id] == "train" and "val" not in written.values()
                    assert clip.split == written[clip.id] or (is_taken and clip.split == "val")
                elif clip.id in before:
                    assert clip.split == before[clip.id]
                elif clip.split:
                    assert sharing[clip.source] | sharing[alike[clip.id]] == {clip.split}
            history = [SplitRecord(c.id, c.media, c.start, c.end, c.split, written[c.id]) for c in assigned if c.split]
            before = splits


def test_a_larger_set_keeps_the_splits_of_a_smaller_one_without_any_history():
    clips = assign_splits([Clip(str(n), f"{n}.mp4") for n in range(2000)])
    assert Counter(clip.split for clip in clips) == pytest.approx({"train": 1600, "val": 200, "test": 200}, abs=40)
    assert assign_splits([Clip(str(n), f"{n}.mp4") for n in range(100)]) == clips[:100]


@pytest.mark.parametrize(("total", "least"), [(3, 1), (4, 1), (10, 2)])
def test_a_small_set_fills_every_split(total, least):
    for name in range(50):
        counts = Counter(clip.split for clip in assign_splits([Clip(str(n), f"{name}-{n}") for n in range(total)]))
        assert counts["train"] and counts["test"] and counts["val"] >= least


def test_parts_of_two_videos_all_go_to_training_and_the_build_says_why(tmp_path, capsys):
    for video in range(2):
        write_video(tmp_path / f"{video}.mp4", (picture(16 * video + at) for at in range(16)))
    rows = [{"media": f"{video}.mp4", "start": at / 4, "end": at / 4 + 1} for video in range(2) for at in range(4)]
    assert build(tmp_path, rows)[0].clips == {"train": 8}
    assert "there is no validation split" in capsys.readouterr().err


def test_the_clips_that_video2dataset_cut_from_one_video_share_a_split(tmp_path):
    (folder := tmp_path / "data/00000").mkdir(parents=True)
    for number in range(15):
        write_video(clip := folder / f"{number // 3:07}_{number % 3:05}.mp4", [picture(number), picture(number + 15)])
        clip.with_suffix(".txt").write_text("a card")
    reelcap.build_shards(tmp_path / "data", out=tmp_path / "shards", encoder="tiny", frames=1)
    splits = stored_splits(tmp_path / "shards")
    assert len({(clip.partition("_")[0], split) for clip, split in splits.items()}) == 5
    assert len(splits) == 15 and len(set(splits.values())) == 3


def test_validation_is_taken_from_a_written_training_split(tmp_path):
    rows = [row | {"split": "train" if n < 10 else "test"} for n, row in enumerate(pictures(tmp_path, range(14)))]
    summary, splits = build(tmp_path, rows)
    assert {clip for clip in splits if splits[clip] == "test"} == {f"{n}.png" for n in range(10, 14)}
    assert summary.clips["train"] > summary.clips["val"] >= 2


def test_written_training_rows_stay_where_other_rows_can_give_validation():
    clips = assign_splits([Clip(str(n), f"{n}.mp4", "train" if n < 50 else None) for n in range(100)])
    assert {clip.split for clip in clips[:50]} == {"train"} and len({clip.split for clip in clips}) == 3


def test_rows_without_a_split_follow_their_source_and_do_not_enter_a_written_test_split(tmp_path):
    rows = pictures(tmp_path, range(30))
    picture(0).resize((50, 40)).save(tmp_path / "copy.jpg")
    extra = [{"id": "a", "media": "copy.jpg"}, {"id": "b", "media": "./0.png", "split": "test"}]
    summary, splits = build(tmp_path, rows + extra)
    assert {clip for clip in splits if splits[clip] == "test"} == {"0.png", "a", "b"} and not summary.overlaps


def test_written_splits_that_overlap_are_kept_and_named(tmp_path, capsys):
    write_video(tmp_path / "a.mp4", map(picture, range(8)))
    first, *rest = (picture(at).resize((48, 48)) for at in range(8))
    first.save(tmp_path / "small.webp", save_all=True, append_images=rest, duration=125)
    rows = [{"media": "a.mp4", "split": "train"}, {"media": "small.webp", "split": "test"}]
    summary, splits = build(tmp_path, [*rows, {"id": "part", "media": "a.mp4", "end": 0.5}])
    assert splits == {"a.mp4": "train", "small.webp": "test"}
    assert summary.rows.reasons == {"its source is in two splits": 1} and "part" in summary.skipped
    assert "a.mp4 (train) and small.webp (test): the same pictures" in capsys.readouterr().err
    assert reelcap.inspect_shards(tmp_path / "shards").overlaps == summary.overlaps


def test_a_fixed_cameras_clips_are_told_apart_and_their_copies_are_not(tmp_path):
    rows = []
    for walker in range(12):
        write_video(tmp_path / f"{walker}.mp4", fixed_camera(walker))
        rows.append({"media": f"{walker}.mp4", "split": "train" if walker else "val"})
    for name, walker in {"early": 20, "late": 28}.items():  # seen only between the four frames that are hashed first
        frames = [picture(0)] * 32
        frames[5:11] = fixed_camera(walker, 6)
        write_video(tmp_path / f"{name}.mp4", frames)
    write_video(tmp_path / "again.mp4", (frame.resize((48, 48)) for frame in fixed_camera(5)))
    rows += [{"media": "early", "split": "train"}, {"media": "late", "split": "test"}]
    (overlap,) = build(tmp_path, [*rows, {"media": "again.mp4", "split": "test"}])[0].overlaps
    assert overlap.ids == {"train": ["5.mp4"], "test": ["again.mp4"]}


def test_plain_cards_of_near_colours_are_not_copies():
    cards = {
        str(n): copies.compute_signature(lambda _, n=n: np.full((1, 64, 64, 3), (4 * n, 90, 200), np.uint8))
        for n in range(20)
    }
    assert len(set(copies.find_copies(cards).values())) == 20


def chart(seed):
    """A thin line on white, in a frame."""
    image, heights = Image.new("RGB", (640, 480), "white"), np.random.default_rng(seed).integers(60, 420, 11)
    ImageDraw.Draw(image).rectangle((50, 30, 610, 440), outline="black")
    ImageDraw.Draw(image).line([(50 + 56 * at, int(y)) for at, y in enumerate(heights)], fill=(31, 119, 180))
    return image


def in_changing_light(seed):
    """A fixed camera's still, with a faint figure."""
    scene = np.array(picture(0).resize((640, 480))) * 0.6 + 40
    scene[40 * seed : 40 * seed + 40, 300:316] += 30
    return Image.fromarray((scene * (1 + 0.004 * seed)).astype(np.uint8))


@pytest.mark.parametrize("draw", [chart, in_changing_light])
def test_stills_that_differ_in_a_detail_are_told_apart_and_their_copies_are_not(tmp_path, draw):
    for seed in range(12):
        draw(seed).save(tmp_path / f"{seed}.bmp")
    draw(5).resize((320, 240)).save(tmp_path / "again.jpg")
    rows = [{"media": f"{seed}.bmp", "split": "train" if seed % 2 else "val"} for seed in range(12)]
    (overlap,) = build(tmp_path, [*rows, {"media": "again.jpg", "split": "test"}])[0].overlaps
    assert overlap.ids == {"train": ["5.bmp"], "test": ["again.jpg"]}


def test_comparisons_grow_with_the_number_of_lookalikes_and_not_with_its_square(monkeypatch):
    scene, compare, compared = np.asarray(picture(0).resize((64, 64))), copies.are_copies, []
    monkeypatch.setattr(copies, "are_copies", lambda *pair: compared.append(1) or compare(*pair))
    signatures = {}
    for number in range(400):
        frame, (y, x) = scene.copy(), divmod(number // 2, 15)
        frame[4 * y : 4 * y + 3, 4 * x : 4 * x + 3] ^= 128
        frame[63, 63 - number % 2] ^= 8
        signatures[f"{number:03}"] = copies.compute_signature(lambda _, frame=frame: frame[None])
    assert copies.find_copies(signatures) == {f"{n:03}": f"{n - n % 2:03}" for n in range(400)}
    assert len(compared) < 40 * 400


def test_a_clip_keeps_its_split_when_it_is_renamed_or_comes_back(tmp_path):
    rows = pictures(tmp_path, range(12))
    before = build(tmp_path, rows)[1]
    build(tmp_path, rows[:6])
    for number in range(12):
        (tmp_path / f"{number}.png").rename(tmp_path / f"x{number}.png")
    assert build(tmp_path, [{"media": f"x{clip}"} for clip in before])[1] == {f"x{c}": s for c, s in before.items()}


@pytest.mark.parametrize("written", [{}, {"split": "train"}])
def test_adding_clips_to_a_folder_of_format_1_moves_none(tmp_path, written):
    folder = shutil.copytree(RELEASED / "inputs", tmp_path / "inputs")
    before = stored_splits(shutil.copytree(RELEASED / "frame-shards", folder / "shards"))
    rows = [json.loads(line) for line in (folder / "media.jsonl").read_text().splitlines()]
    rows = [{"id": row["id"], "media": row["media"]} for row in rows] + pictures(folder, range(30))
    splits = build(folder, [row | written for row in rows])[1]
    assert len(splits) == 42 and before.items() <= splits.items() and len(set(before.values())) == 3
