"""Sampling of frames from images and videos, within the limits."""

import av
import numpy as np
import pytest
from PIL import Image

from uavseg.data.unlabeled_frames import crop_to_pixel_limit, sample_unlabeled_frames, select_frame_locations
from uavseg.errors import UserError
from uavseg.utils.hashing import hash_json
from uavseg.utils.seed import derive_seed

FRAME_RATE = 10


def write_video(path, seconds, gop_size=10):
    """Write a video in which the gray level of each frame is its index."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4" if path.suffix == ".avi" else "libx264", rate=FRAME_RATE)
        codec = stream.codec_context
        codec.width = 64
        codec.height = 48
        codec.gop_size = gop_size
        codec.options = {"sc_threshold": "0"} if codec.name == "libx264" else {"sc_threshold": "9999999"}
        for index in range(seconds * FRAME_RATE):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), index, np.uint8))))
        container.mux(stream.encode())
    return path


def sample_frames(tmp_path, *files, frames=5, megapixels=1):
    files_by_name = {file.name: file for file in files}
    stored_images = sample_unlabeled_frames(
        files_by_name, tmp_path / "cache", max_frames=frames, megapixels=megapixels
    )
    return [image.open() for image in stored_images]


@pytest.mark.parametrize("gop_size", [10, 250])
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".ts"])
def test_sample_unlabeled_frames_covers_video_evenly(suffix, gop_size, tmp_path):
    images = sample_frames(tmp_path, write_video(tmp_path / f"flight{suffix}", 20, gop_size))
    # Compression lets the gray level lag a little.
    assert [(image.mean() + 8) // 40 for image in images] == [0, 1, 2, 3, 4]


def test_select_frame_locations_weights_image_as_one_second(tmp_path):
    files = {name: tmp_path / name for name in ("a.png", "b.png", "c.png", "d.png")}
    files["video"] = write_video(tmp_path / "flight.mp4", 8)
    assert [location.digest for location in select_frame_locations(files, 6)] == [
        "b.png",
        "d.png",
        *["video"] * 4,
    ]
    assert len(select_frame_locations(files, 1000)) == 12


def test_sample_unlabeled_frames_limits_pixels_and_caches(tmp_path):
    files = [tmp_path / f"{number}.png" for number in range(6)]
    for file in files:
        Image.new("L", (300, 200), 7).save(file)
    images = sample_frames(tmp_path, *files, frames=3, megapixels=0.03)
    assert [image.shape for image in images] == [(100, 100, 3)] * 3
    for file in files:
        file.unlink()
    assert np.array_equal(sample_frames(tmp_path, *files, frames=3, megapixels=0.03), images)


@pytest.mark.parametrize(("size", "window"), [((10, 900), (10, 40)), ((900, 10), (40, 10)), ((9, 9), (9, 9))])
def test_crop_to_pixel_limit_fits_narrow_image(size, window):
    assert crop_to_pixel_limit(np.zeros((*size, 3)), 400, seed=0).shape[:2] == window


def test_sample_unlabeled_frames_accepts_truncated_video(tmp_path, capsys):
    file = write_video(tmp_path / "flight.mkv", 20)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert 0 < len(sample_frames(tmp_path, file)) < 5
    assert "flight.mkv is damaged or truncated" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["broken.mp4", "broken.jpg"])
def test_sample_unlabeled_frames_names_unreadable_file(name, tmp_path):
    (tmp_path / name).write_bytes(b"not an image")
    with pytest.raises(UserError, match=name):
        sample_frames(tmp_path, tmp_path / name)


def test_sample_unlabeled_frames_keeps_windows_after_reader_edit(tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    seed = derive_seed(hash_json("footage", "a.png", None, 10_000, "percentile-1-99-with-tails"))
    for entry_count, source_hash in enumerate(("original", "edited"), 1):
        monkeypatch.setattr("uavseg.data.unlabeled_frames.hash_reader_source", source_hash.lower)
        (window,) = sample_frames(tmp_path, tmp_path / "a.png", megapixels=0.01)
        assert np.array_equal(window, crop_to_pixel_limit(pixels, 10_000, seed))
        assert len(list(tmp_path.rglob("pixels.u8"))) == entry_count
