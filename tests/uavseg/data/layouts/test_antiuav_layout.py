import json
import pickle

import numpy as np
import pytest

from tests.videos import FRAME_COUNT, draw_clip, write_clip, write_video_dataset
from uavseg.config.parsing import parse_settings
from uavseg.config.schemas import DatasetSettings
from uavseg.data.fingerprint import compute_fingerprint
from uavseg.data.key_frames import KEY_FRAMES_PER_VIDEO, KeyFrames
from uavseg.data.layouts import build_dataset_index
from uavseg.data.preparation import prepare_dataset
from uavseg.errors import UserError


def open_videos(root, **settings):
    values = {"_target_": "uavseg.data.layouts.antiuav.AntiUav", "name": "antiuav", "root": str(root)}
    return build_dataset_index(parse_settings(DatasetSettings, values | settings, "dataset"), root.parent)


@pytest.fixture
def root(tmp_path):
    return write_video_dataset(tmp_path / "videos", {"train": 2, "val": 1})


def test_key_frames_have_their_boxes_and_past_frames(root, cache_dir):
    data = prepare_dataset(open_videos(root), cache_dir)
    assert data.object_classes == ("drone", "bird")
    images, boxes = draw_clip("drone", seed=2)
    frame = pickle.loads(pickle.dumps(data.splits["val"]))[-1]
    assert frame.boxes == [tuple(boxes[-1])] and frame.labels.sum() == 16 * 16
    for past, expected in zip(frame.history, images[:-5:-1], strict=True):
        assert np.abs(past.pixels.astype(int) - expected[..., 0]).max() < 60
    assert sum(bool(frame.boxes) for frame in data.splits["train"]) == KEY_FRAMES_PER_VIDEO


def test_key_frame_cache_is_bounded(root, monkeypatch):
    monkeypatch.setattr("uavseg.data.key_frames._MAX_CACHE_BYTES", 1)
    frames = KeyFrames(open_videos(root).splits["train"])
    assert len(list(frames)) == 2 * KEY_FRAMES_PER_VIDEO and len(frames._cache) == 1


def test_fingerprint_covers_boxes_and_stills_but_not_paths(root, cache_dir, dataset_writer, tmp_path):
    original = compute_fingerprint(open_videos(root), cache_dir)
    root = root.rename(tmp_path / "moved")
    assert compute_fingerprint(open_videos(root), cache_dir) == original
    dataset_writer.write_drones(tmp_path / "stills")
    data = prepare_dataset(open_videos(root, stills=str(tmp_path / "stills")), cache_dir)
    assert len(data.stills) == 3 and data.fingerprint != original
    next(root.rglob("objects.json")).write_text(json.dumps({"drone": [[]] * FRAME_COUNT}))
    assert compute_fingerprint(open_videos(root), cache_dir) != original


def test_folds_keep_scene_directories_together(tmp_path, cache_dir):
    root = tmp_path / "videos"
    for seed, name in enumerate(["harbor/dawn", "harbor/dusk", "field/noon", "field/night"]):
        write_clip(root / name, "drone", seed)
    with pytest.raises(UserError, match=r"no val video.*dataset\.folds=5"):
        prepare_dataset(open_videos(root), cache_dir)
    splits = open_videos(root, folds=2, fold=0).splits.values()
    scenes = [{video.name.partition("/")[0] for video in videos} for videos in splits]
    assert sorted(map(sorted, scenes)) == [["field"], ["harbor"]]


def test_shared_recording_is_recorded(tmp_path):
    for name in ("train/20190925_213001_1_2", "val/20190925_213001_1_3", "val/20190926_102042_1_1"):
        write_clip(tmp_path / "videos" / name, "drone", 0)
    (overlap,) = open_videos(tmp_path / "videos").overlaps
    assert "20190925_213001_1" in overlap and "20190926" not in overlap


def test_directory_without_videos_is_refused(tmp_path):
    with pytest.raises(UserError, match="contains no video with boxes"):
        open_videos(tmp_path)
