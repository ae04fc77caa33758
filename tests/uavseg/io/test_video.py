from fractions import Fraction

import av
import numpy as np
import pytest

from uavseg.data.unlabeled_frames import read_frame_in_interval
from uavseg.errors import UserError
from uavseg.io.discovery import is_video
from uavseg.io.video import VideoReader
from uavseg.runs.reader_changes import has_media_decoding_changed


def make_numbered_image(number, size=(48, 64)):
    """Return incompressible noise, with ``number`` encoded in the brightness of the top left corner."""
    image = np.random.default_rng(number).integers(0, 256, (*size, 3), dtype=np.uint8)
    image[:16, :16] = 6 * number
    return image


def decode_frame_number(image):
    return round(image[4:12, 4:12].mean() / 6)


def write_numbered_video(
    path,
    timestamps_ms=range(0, 1600, 40),
    size=(48, 64),
    codec="libx264",
    pixel_format="yuv420p",
    rotation=0,
    **flips,
):
    options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 25, height=size[0], width=size[1], pix_fmt=pixel_format)
        if path.suffix != ".avi":
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation or flips:
            stream.set_display_rotation(rotation, **flips)
        for number, timestamp_ms in enumerate(timestamps_ms):
            frame = av.VideoFrame.from_ndarray(make_numbered_image(number, size))
            frame.pts = timestamp_ms
            frame.time_base = Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("name", ["a.mp4", "12:30 é.mkv", "a.avi", "a.ts"])
def test_video_reader_yields_all_frames_in_order(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    video = VideoReader(write_numbered_video(tmp_path / name).relative_to(tmp_path))
    frames = list(video.read_frames())
    assert (video.frame_rate, video.frame_count, video.error_message) == (25, 40, None)
    assert [(frame.number, decode_frame_number(frame.image)) for frame in frames] == [
        (number, number) for number in range(40)
    ]
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(40) / 25)


def test_video_reader_yields_only_selected_frames(tmp_path):
    frames = VideoReader(write_numbered_video(tmp_path / "a.mp4")).read_frames({3, 17, 99})
    assert [(frame.number, decode_frame_number(frame.image)) for frame in frames] == [(3, 3), (17, 17)]


def test_video_reader_preserves_variable_rate_and_odd_size(tmp_path):
    timestamps_ms = [0, 40, 200, 210, 900]
    video = VideoReader(write_numbered_video(tmp_path / "a.mkv", timestamps_ms, (33, 47), "ffv1", "bgr0"))
    for frame, timestamp_ms in zip(video.read_frames(), timestamps_ms, strict=True):
        assert frame.seconds == pytest.approx(timestamp_ms / 1000)
        np.testing.assert_array_equal(frame.image, make_numbered_image(frame.number, (33, 47)))
    assert video.error_message is None


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_video_reader_applies_rotation(tmp_path, rotation):
    video = VideoReader(
        write_numbered_video(tmp_path / "a.mov", [0], codec="png", pixel_format="rgb24", rotation=rotation)
    )
    np.testing.assert_array_equal(
        next(video.read_frames()).image, np.rot90(make_numbered_image(0), rotation // 90)
    )


@pytest.mark.parametrize("rotation", [0, 90])
@pytest.mark.parametrize(("flip", "axis"), [("hflip", 1), ("vflip", 0)])
def test_video_reader_applies_mirroring(tmp_path, rotation, flip, axis):
    video = VideoReader(
        write_numbered_video(
            tmp_path / "a.mov", [0], codec="png", pixel_format="rgb24", rotation=rotation, **{flip: True}
        )
    )
    expected = np.flip(np.rot90(make_numbered_image(0), rotation // 90), axis)
    np.testing.assert_array_equal(next(video.read_frames()).image, expected)


def test_video_reader_handles_size_change_and_timestamp_reset(tmp_path):
    """Both happen when the segments of a recording are concatenated."""
    segments = [
        write_numbered_video(tmp_path / "a.ts", range(0, 400, 40), size).read_bytes()
        for size in ((48, 64), (32, 80))
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(segments))
    frames = list(VideoReader(tmp_path / "a.ts").read_frames())
    assert [frame.image.shape[:2] for frame in frames] == [(48, 64)] * 10 + [(32, 80)] * 10
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(20) / 25)


def test_video_reader_accepts_non_utf8_metadata(tmp_path):
    path = write_numbered_video(tmp_path / "a.mkv", [0, 40])
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"L\xe9vf"))
    assert len(list(VideoReader(path).read_frames())) == 2


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_video_reader_reads_and_reports_truncated_file(tmp_path, name):
    path = write_numbered_video(tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    video = VideoReader(path)
    numbers = [decode_frame_number(frame.image) for frame in video.read_frames()]
    assert numbers[:10] == list(range(10))
    assert len(numbers) < 40
    assert name in video.error_message


@pytest.mark.parametrize("content", [None, b"", b"not a video"])
def test_video_reader_names_unreadable_file(tmp_path, content):
    if content is not None:
        (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(UserError, match=r"a\.mp4 is not a readable video"):
        VideoReader(tmp_path / "a.mp4")


@pytest.mark.parametrize(("name", "codec"), [("a.M2TS", "libx264"), ("a.h264", "libx264"), ("a.flv", "flv")])
def test_video_reader_supports_other_formats(tmp_path, name, codec):
    video = VideoReader(write_numbered_video(tmp_path / name, range(0, 400, 40), codec=codec))
    assert is_video(video.path)
    assert [decode_frame_number(frame.image) for frame in video.read_frames()] == list(range(10))
    assert video.error_message is None


@pytest.mark.parametrize("name", ["a.mov", "a.mkv"])
def test_video_reader_skips_thumbnail_stream(tmp_path, name):
    path = tmp_path / name
    with av.open(str(path), "w") as container:
        thumbnail = container.add_stream("mjpeg", 25, height=16, width=16, pix_fmt="yuvj420p")
        stream = container.add_stream("libx264", 25, height=48, width=64, pix_fmt="yuv420p")
        for target, frame_count in ((thumbnail, 1), (stream, 30)):
            for number in range(frame_count):
                container.mux(target.encode(av.VideoFrame.from_ndarray(make_numbered_image(number))))
            container.mux(target.encode())
    assert [decode_frame_number(frame.image) for frame in VideoReader(path).read_frames()] == list(range(30))
    assert decode_frame_number(read_frame_in_interval(path, 0.79, 1.2)) == 20
    assert has_media_decoding_changed([path])


def test_video_reader_rejects_audio_with_cover_image(tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("mjpeg", 25, height=48, width=64, pix_fmt="yuvj420p")
        stream.disposition = av.stream.Disposition.attached_pic
        audio_stream = container.add_stream("aac", 8000, layout="mono")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(make_numbered_image(0))) + stream.encode())
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 1024), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        container.mux(audio_stream.encode(silence) + audio_stream.encode())
    with pytest.raises(UserError, match="no video track"):
        VideoReader(tmp_path / "a.mp4")


def write_constant_yuv(path, size, matrix, codec="libx264", color_range=1):
    """Write one frame whose three planes are 100, 90 and 190."""
    height, width = size
    planes = np.repeat(np.uint8([100, 90, 190]), np.array([4, 1, 1]) * height * width // 4)
    pixel_format = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    frame = av.VideoFrame.from_ndarray(planes.reshape(-1, width), pixel_format)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, height=height, width=width, pix_fmt=pixel_format)
        stream.codec_context.colorspace = frame.colorspace = matrix
        stream.codec_context.color_range = frame.color_range = color_range
        container.mux(stream.encode(frame) + stream.encode())
    return path


@pytest.mark.parametrize(
    ("size", "matrix", "options", "expected", "is_changed"),
    [
        ((720, 1280), 2, {}, (209, 73, 18), True),
        ((576, 720), 2, {}, (197, 62, 21), False),
        ((720, 1280), 6, {}, (197, 62, 21), False),
        ((48, 64), 1, {}, (209, 73, 18), False),
        ((720, 1280), 2, {"codec": "mjpeg", "color_range": 2}, (187, 69, 33), False),
        ((48, 64), 8, {"color_range": 2}, (200, 62, 76), True),
        ((48, 64), 8, {}, (212, 55, 70), True),
    ],
    ids=["untagged HD", "untagged SD", "BT.601 HD", "BT.709 SD", "JPEG HD", "full YCgCo", "limited YCgCo"],
)
def test_video_reader_selects_color_matrix(tmp_path, size, matrix, options, expected, is_changed):
    path = write_constant_yuv(tmp_path / "a.mkv", size, matrix, **options)
    assert next(VideoReader(path).read_frames()).image[9, 9].tolist() == pytest.approx(expected, abs=2)
    assert read_frame_in_interval(path, 0, 0.04)[9, 9].tolist() == pytest.approx(expected, abs=2)
    assert has_media_decoding_changed([path]) == is_changed


def test_video_reader_names_unsupported_color_matrix(tmp_path):
    with pytest.raises(UserError, match=r"a\.mkv .*matrix_coefficients=14"):
        next(VideoReader(write_constant_yuv(tmp_path / "a.mkv", (48, 64), 14)).read_frames())


@pytest.mark.parametrize(("rotation", "expected"), [(0, "4/3"), (90, "3/4"), (180, "4/3")])
def test_sample_aspect_ratio_follows_rotation(tmp_path, rotation, expected):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", 25, height=48, width=64, pix_fmt="yuv420p")
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)
        stream.set_display_rotation(rotation)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(make_numbered_image(0))) + stream.encode())
    assert VideoReader(tmp_path / "a.mp4").sample_aspect_ratio == Fraction(expected)
    assert VideoReader(write_numbered_video(tmp_path / "square.mp4", [0])).sample_aspect_ratio == 1
