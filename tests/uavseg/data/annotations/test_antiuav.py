import json
from fractions import Fraction

import av
import numpy as np
import pytest

from tests.uavseg.data.annotations.reader_helpers import BOX, draw_image, get_corners, read_source
from uavseg.data.annotations.readers import read_annotations
from uavseg.data.annotations.report import AnnotationReport
from uavseg.errors import UserError


def test_antiuav_parses_absent_targets(source):
    box = [20, 12, 20, 12]
    rows = [(1, box), (0, []), (0, [0, 0, 0, 0]), (0, box), (0, [0]), (1, [0, 0, 0, 0]), (1, []), (1, box)]
    exist, rectangles = zip(*rows, strict=True)
    source.write_text("s/IR_label.json", json.dumps({"exist": exist, "gt_rect": rectangles}))
    source.write_video("s/IR.mp4", [draw_image()] * len(rows))
    frames, report = read_source(source, "antiuav")
    assert [frame.frame_index for frame in frames] == [0, 1, 2, 3, 4, 7]
    assert get_corners(frames) == [[BOX], [], [], [], [], [BOX]]
    assert len(report.skipped["a target has no usable box"]) == 2


@pytest.mark.parametrize(
    ("image_pattern", "annotation_file", "modality"),
    [
        ("test/s/infrared/infraredI{:04d}.jpg", "test/s/infrared.json", "infrared"),
        ("test/s/RGB/{}.JPG", "test/s/rgb_label.JSON", "visible"),
        ("top/top/track1_test/s/{:06d}.jpg", "top/top/track1_test/s/IR_label.json", "infrared"),
        ("test/s/{}.jpg", "annos/test/s.txt", None),
        ("test-dev/V0/s/{:05d}.jpg", "test-dev/V0GT/s_gt.txt", None),
        ("test/s/img/{}.png", "test/s/groundtruth.txt", None),
    ],
)
def test_antiuav_reads_frame_directories(source, image_pattern, annotation_file, modality):
    for number in (8, 9, 10):
        source.write_image(image_pattern.format(number))
    json_content = json.dumps({"exist": [0, 0, 1], "gt_rect": [[], [], [20, 12, 20, 12]]})
    source.write_text(
        annotation_file,
        "-100 -100 -100 -100\n0,0,0,0\n20, 12, 20, 12\n" if ".txt" in annotation_file else json_content,
    )
    source.write_image("__MACOSX/s/._1.jpg")
    frames, report = read_source(source, "antiuav")
    assert [frame.source for frame in frames if frame.boxes] == [source.root / image_pattern.format(10)]
    assert sorted(get_corners(frames)) == [[], [], [BOX]]
    assert {(frame.split, frame.sequence, frame.modality) for frame in frames} == {("test", "s", modality)}
    assert not report.skipped


def test_antiuav_malformed_box_is_not_negative(source):
    source.write_video("s.mp4", [draw_image()] * 3)
    source.write_text("s.txt", "nan,12,20,12\n20,12,0,12\nnan,nan,nan,nan # gone\n")
    assert [(frame.frame_index, frame.boxes) for frame in read_source(source, "antiuav")[0]] == [(2, [])]


def test_antiuav_keeps_modalities_separate(source):
    source.write_text("s/infrared.json", '{"exist": [1], "gt_rect": [[1, 1, 5, 5]]}')
    source.write_image("s/infrared/0.jpg")
    source.write_image("s/visible/0.jpg")
    frames, report = read_source(source, "antiuav")
    assert [frame.modality for frame in frames] == ["infrared"]
    assert "visible" in report.format_messages()[-1]


def test_antiuav_disambiguates_equal_video_names(source):
    for left, flight in enumerate("ab"):
        source.write_video(f"{flight}/video.mp4", [draw_image((left, 1, 5, 5))])
        source.write_text(f"{flight}/video.txt", "1 1 5 5")
    assert [frame.sequence for frame in read_source(source, "antiuav")[0]] == ["a-video", "b-video"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"exist": [1, 1], "gt_rect": [[1, 1, 5, 5], []]}', "has 1 images, but .* describes 2 frames"),
        ('{"exist": [1, 1], "gt_rect": [[1, 1, 5, 5]]}', "differ in length"),
        ('{"exist": [1], "gt_rect": [[1, 1, 5]]}', "frame 0: cannot read the box"),
        ('{"exist": [1], "gt_re', "IR_label.json is not valid JSON"),
        ('{"res": [[1, 1, 5, 5]]}', "no file with a box for each frame"),
    ],
)
def test_antiuav_rejects_malformed_files(source, content, cause):
    source.write_image("s/1.jpg")
    source.write_text("s/IR_label.json", content)
    with pytest.raises(UserError, match=cause):
        read_source(source, "antiuav")


def test_antiuav_reads_real_file(real_data_directory):
    report = AnnotationReport()
    frames = read_annotations(real_data_directory / "videos" / "20190925_213001_1_2", "antiuav", report)
    assert np.bincount([len(frame.boxes) for frame in frames]).tolist() == [47, 885]
    assert len(report.skipped["a target has no usable box"]) == 4


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("{0}\n\n{0}\n{0}\n", [0, 2, 3]),
        ("\n{0}\n{0}\n{0}", [1, 2, 3]),
        ("{0}\r\n,,,\r\n{0}\r\n{0}\r\n\r\n \r\n", [0, 2, 3]),
        ("{0}\n{0}\n\n\n", [0, 1]),
        ("Flight 3\n\nx y w h\n{0}\n# occluded\n\n{0}\n{0}\n", [0, 2, 3]),
    ],
)
@pytest.mark.parametrize("is_video", [True, False])
def test_antiuav_blank_rows_keep_position(source, content, expected, is_video):
    if is_video:
        source.write_video("s.mp4", [draw_image()] * 4)
    else:
        for index in range(4):
            source.write_image(f"s/{index}.jpg")
    source.write_text("s.txt", content.format("20,12,20,12"))
    frames, report = read_source(source, "antiuav")
    assert [frame.position for frame in frames] == expected
    assert len(report.skipped["a target has no usable box"]) == 4 - len(expected)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
@pytest.mark.parametrize("row_count", [3, 5])
def test_antiuav_rejects_length_mismatch(source, suffix, row_count):
    source.write_video(f"s.{suffix}", [draw_image()] * 4)
    source.write_text("s.txt", "20,12,20,12\n" * row_count)
    with pytest.raises(UserError, match=f"has 4 frames, but .*s.txt describes {row_count} frames"):
        read_source(source, "antiuav")


@pytest.mark.parametrize(
    ("name", "timestamps", "frame_count", "header_count"),
    [("s.mkv", [0, 1, 2, 9], 4, 10), ("s.mp4", [-2, -1, 0, 1, 2, 3], 4, 6)],
    ids=["estimated", "edit_list"],
)
def test_antiuav_ignores_wrong_header_length(source, name, timestamps, frame_count, header_count):
    with av.open(str(source.prepare_path(name)), "w") as container:
        stream = container.add_stream("mpeg4", rate=20, width=80, height=60)
        for timestamp in timestamps:
            frame = av.VideoFrame.from_ndarray(draw_image(), format="rgb24")
            frame.pts = timestamp
            frame.time_base = Fraction(1, 20)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    source.write_text("s.txt", "20,12,20,12\n" * frame_count)
    assert len(read_source(source, "antiuav")[0]) == frame_count
    source.write_text("s.txt", "20,12,20,12\n" * header_count)
    with pytest.raises(UserError, match=f"has {frame_count} frames"):
        read_source(source, "antiuav")
