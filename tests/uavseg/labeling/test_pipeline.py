import json
import os
import re
import shutil
import sys

import av
import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from tests.datasets import open_layout
from tests.uavseg.data.annotations.reader_helpers import draw_image
from uavseg.cli.label import label
from uavseg.data.preparation import prepare_dataset
from uavseg.errors import RunInterruptedError, UserError
from uavseg.labeling.pipeline import label_directory

TARGET = (30, 20, 10, 6)
VOC_OBJECT = ("drone", 25, 15, 50, 34)


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out [1]"


@pytest.fixture
def video_root(source):
    """Two recordings of 12 frames with loose boxes. The target moves, and is absent from frame 4."""
    for recording_index, name in enumerate(("day/visible", "night/infrared")):
        images = []
        for index in range(12):
            targets = [] if index == 4 else [(10 + 4 * index, 20, 10, 6)]
            image = draw_image(*targets) + 5 * recording_index
            # A dark rectangle at another position distinguishes the recordings.
            image[44:, 60 * recording_index : 60 * recording_index + 20] = 0
            images.append(image)
        boxes = {
            "exist": [int(index != 4) for index in range(12)],
            "gt_rect": [[6 + 4 * index, 15, 20, 14] for index in range(12)],
        }
        source.write_video(f"{name}.avi", images)
        source.write_text(f"{name}.json", json.dumps(boxes))
    return source.root


@pytest.fixture
def image_root(source):
    for name in ("train/a", "train/b", "val/c"):
        source.write_image(f"{name}.png", TARGET)
        source.write_voc(f"{name}.xml", VOC_OBJECT)
    return source.root


def find_mask(output_directory, stem):
    (path,) = output_directory.glob(f"labels/**/{stem}_mask.png")
    return path


def read_pixels(path):
    with Image.open(path) as image:
        return np.array(image)


def read_output_files(output_directory):
    files = [output_directory / "boxes.json", *output_directory.glob("*/*/*/*/*")]
    return {path.relative_to(output_directory): path.read_bytes() for path in files}


def test_label_command_converts_videos(predictor, video_root, output_directory):
    app = typer.Typer()
    app.command()(label)
    result = CliRunner().invoke(
        app, [str(video_root), "--format", "antiuav", "--every", "4", "--out", str(output_directory)]
    )
    assert result.exit_code == 0, result.exception
    data_index = open_layout("drones", output_directory)
    assert {split: len(samples) for split, samples in data_index.splits.items()} == {"train": 3, "val": 3}
    (note,) = data_index.notes
    assert "model-labelled" in note
    boxes = json.loads((output_directory / "boxes.json").read_text())
    assert boxes.pop("format") == 1
    image_pattern = re.compile(r"input/(?:train|val)/(?:day/visible|night/infrared)/(\d{6})\.jpg")
    for image, frame_boxes in boxes.items():
        index = int(image_pattern.fullmatch(image)[1])
        assert frame_boxes == ([] if index == 4 else [[6 + 4 * index, 15, 20, 14]])
        expected = np.zeros((60, 80), np.uint8)
        expected[20:26, 10 + 4 * index : 20 + 4 * index] = index != 4
        mask = read_pixels(output_directory / image.replace("input", "labels").replace(".jpg", "_mask.png"))
        np.testing.assert_array_equal(mask, expected)
    assert json.loads((output_directory / "labelling.json").read_text())["masks"] == "model-labelled"
    assert predictor.pass_count == 1


def test_label_directory_resumes_identically(predictor, video_root, output_directory, tmp_path):
    options = {"prompt": "frame", "frame_stride": 2}
    label_directory(video_root, "antiuav", tmp_path / "uninterrupted", **options)
    assert predictor.pass_count == 10
    predictor.pass_count = 0
    predictor.interrupt_after = 7
    with pytest.raises(RunInterruptedError, match="Stopped after 9 of 12 frames"):
        label_directory(video_root, "antiuav", output_directory, **options)
    with (output_directory / "journal.jsonl").open("a") as journal:
        journal.write('\n{"name": "cut sh')
    predictor.interrupt_after = None
    for _ in range(2):
        label_directory(video_root, "antiuav", output_directory, **options)
        assert predictor.pass_count == 10
    assert read_output_files(output_directory) == read_output_files(tmp_path / "uninterrupted")


def test_label_directory_relabels_only_unedited_frames(
    predictor, source, image_root, output_directory, capsys
):
    label_directory(image_root, "voc", output_directory)
    Image.fromarray(np.full((60, 80), 255, np.uint8)).save(find_mask(output_directory, "b"))
    for stem in "ab":
        source.write_image(f"train/{stem}.png", (30, 20, 5, 4))
    source.write_voc("val/c.xml")
    label_directory(image_root, "voc", output_directory)
    areas = [np.count_nonzero(read_pixels(find_mask(output_directory, stem))) for stem in "abc"]
    assert areas == [20, 4800, 0]
    assert "Kept since they were edited" in capsys.readouterr().err
    source.write_voc("train/a.xml", ("drone", 100, 10, 120, 20))
    label_directory(image_root, "voc", output_directory)
    assert sorted(path.stem for path in output_directory.glob("*/*/*/*/*")) == ["b", "b_mask", "c", "c_mask"]


def test_label_directory_rejects_changed_options(predictor, video_root, output_directory):
    label_directory(video_root, "antiuav", output_directory, frame_stride=6)
    expected_files = read_output_files(output_directory)
    with pytest.raises(UserError, match="created with --prompt crops, not frame"):
        label_directory(video_root, "antiuav", output_directory, frame_stride=6, prompt="frame")
    with pytest.raises(UserError, match="has frames that this command would omit"):
        label_directory(video_root, "antiuav", output_directory, frame_stride=5)
    assert read_output_files(output_directory) == expected_files
    label_directory(video_root, "antiuav", output_directory, frame_stride=3)
    assert len(list(output_directory.glob("labels/**/*.png"))) == 8


def test_label_directory_rejects_invalid_output_directory(predictor, image_root, output_directory):
    with pytest.raises(UserError, match="contains the source"):
        label_directory(image_root, "voc", image_root)
    with pytest.raises(UserError, match="files that uavseg label did not write"):
        label_directory(image_root, "voc", image_root / "train")
    output_directory.mkdir()
    (output_directory / "labelling.json").write_text('{"format": 2}')
    with pytest.raises(UserError, match="Upgrade uavseg"):
        label_directory(image_root, "voc", output_directory)


def test_label_directory_ignores_nested_output(predictor, image_root):
    for _ in range(2):
        label_directory(image_root, "voc", image_root / "out")
    assert json.loads((image_root / "out/labelling.json").read_text())["left_out"] == {}
    assert predictor.pass_count == 1


def test_label_directory_converts_image_formats(predictor, source, output_directory):
    upright = draw_image(TARGET)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(source.prepare_path("turned.jpg"), exif=exif, quality=98)
    Image.fromarray(upright[..., 0].astype(np.uint16) + 7000).save(source.prepare_path("deep.png"))
    Image.fromarray(upright).convert("CMYK").save(source.prepare_path("print.TIF"))
    Image.fromarray(upright // np.array([4, 2, 1], np.uint8)).save(
        source.prepare_path("blue.JPEG"), quality=98
    )
    for stem in ("turned", "deep", "print", "blue"):
        source.write_voc(f"{stem}.xml", VOC_OBJECT)
    label_directory(source.root, "voc", output_directory)
    for stem in ("turned", "deep", "print", "blue"):
        np.testing.assert_array_equal(read_pixels(find_mask(output_directory, stem)), upright[..., 0] > 140)
    images = {"/".join(path.parts[-2:]): path for path in output_directory.glob("input/*/*/*/*")}
    assert set(images) == {
        "infrared/turned.png",
        "infrared/deep.png",
        "infrared/print.png",
        "visible/blue.jpg",
    }
    assert images["infrared/deep.png"].read_bytes() == (source.root / "deep.png").read_bytes()


def test_label_directory_skips_invalid_frames(predictor, source, image_root, output_directory, capsys):
    for stem in ("cut", "outside", "resized"):
        source.write_image(f"train/{stem}.png", TARGET)
    source.prepare_path("train/cut.png").write_bytes(source.prepare_path("train/cut.png").read_bytes()[:90])
    source.write_voc("train/cut.xml", VOC_OBJECT)
    source.write_voc("train/outside.xml", ("drone", 100, 10, 120, 20))
    source.write_voc("train/resized.xml", VOC_OBJECT, size=(160, 120))
    with pytest.raises(UserError, match="1 of 6 frames could not be read"):
        label_directory(image_root, "voc", output_directory)
    assert sorted(path.stem for path in output_directory.glob("input/*/*/*/*")) == ["a", "b", "c"]
    messages = capsys.readouterr().err
    for pattern in (
        r"Cannot read .*cut.png",
        r"outside the image: .*outside",
        r"another image size.*resized.png",
    ):
        assert re.search(pattern, messages)


def test_label_directory_reads_truncated_video(predictor, video_root, output_directory):
    video = video_root / "day/visible.avi"
    content = video.read_bytes()
    video.write_bytes(content[: (content.index(b"movi") + content.index(b"idx1")) // 2])
    with pytest.raises(UserError, match="frames could not be read"):
        label_directory(video_root, "antiuav", output_directory)
    assert 0 < len(list(output_directory.glob("labels/*/day/*/*"))) < 12
    assert len(list(output_directory.glob("labels/*/night/*/*"))) == 12


def test_review_page_sorts_and_escapes_entries(predictor, source, image_root, output_directory):
    source.write_image("val/nothing & 'more' #1.png")
    source.write_voc("val/nothing & 'more' #1.xml", VOC_OBJECT)
    label_directory(image_root, "voc", output_directory)
    page = (output_directory / "review.html").read_text(encoding="utf-8")
    first, *others = page.split("<figure>")[1:]
    assert len(others) == 3
    assert "SAM2 found nothing" in first
    assert "nothing &amp; &#39;more&#39; #1.png" in first
    assert "nothing%20%26%20%27more%27%20%231_mask.png" in first
    assert "Model-labelled" in page


def test_label_directory_reads_rotated_variable_rate_video(predictor, source, output_directory):
    with av.open(str(source.prepare_path("flight/visible.MOV")), "w", "mov") as container:
        stream = container.add_stream("png", 1000, width=61, height=81, pix_fmt="rgb24")
        stream.set_display_rotation(90)
        for index, timestamp in enumerate([0, 40, 500, 510]):
            upright = draw_image((10 + 9 * index, 20, 10, 6), size=(81, 61))
            frame = av.VideoFrame.from_ndarray(np.rot90(upright, -1).copy(), format="rgb24")
            frame.pts = timestamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    source.write_text(
        "flight/visible.json", json.dumps({"gt_rect": [[6 + 9 * index, 15, 20, 14] for index in range(4)]})
    )
    label_directory(source.root, "antiuav", output_directory)
    for index in range(4):
        expected = draw_image((10 + 9 * index, 20, 10, 6), size=(81, 61))[..., 0] > 140
        np.testing.assert_array_equal(read_pixels(find_mask(output_directory, f"{index:06d}")), expected)


def test_label_directory_skips_duplicate_video(predictor, video_root, output_directory, tmp_path):
    for original, copy in {"day": "train/a", "night": "val/b"}.items():
        shutil.move(video_root / original, video_root / copy)
    shutil.copytree(video_root / "train/a", video_root / "val/c")
    label_directory(video_root, "antiuav", output_directory, frame_stride=5)
    splits = prepare_dataset(open_layout("drones", output_directory), tmp_path / "cache").splits
    assert [frame.name[0] for frame in splits["val"]] == ["b"] * 3


@pytest.mark.skipif(sys.platform != "linux", reason="other systems store names as Unicode")
def test_label_directory_accepts_one_pixel_and_non_utf8_name(predictor, source, image_root, output_directory):
    name = os.fsdecode(b"caf\xe9")
    Image.new("L", (1, 1), 240).save(source.prepare_path(f"val/{name}.png"))
    source.write_voc(f"val/{name}.xml", ("drone", 0, 0, 5, 5), size=(1, 1))
    source.write_image(f"val/{name} without boxes.png")
    label_directory(image_root, "voc", output_directory)
    boxes = {
        sample.image.stem: sample.boxes for sample in open_layout("drones", output_directory).splits["val"]
    }
    assert boxes[name] == [[0, 0, 1, 1]]
    assert read_pixels(find_mask(output_directory, name)).tolist() == [[1]]
    assert "caf%E9_mask.png" in (output_directory / "review.html").read_text(encoding="utf-8")


def test_label_directory_preserves_edited_boxes(predictor, source, image_root, output_directory):
    label_directory(image_root, "voc", output_directory)
    edited = (output_directory / "boxes.json").read_text().replace("]]", "], [1, 1, 2, 2]]", 1)
    (output_directory / "boxes.json").write_text(edited)
    label_directory(image_root, "voc", output_directory)
    assert not (output_directory / "boxes.new.json").exists()
    source.write_voc("val/c.xml")
    label_directory(image_root, "voc", output_directory)
    assert (output_directory / "boxes.json").read_text() == edited
    assert [] in json.loads((output_directory / "boxes.new.json").read_text()).values()


@pytest.mark.parametrize("deleted_names", [["journal.jsonl"], [".uavseg"], ["journal.jsonl", ".uavseg"]])
def test_label_directory_preserves_edited_mask_without_manifest(
    predictor, image_root, output_directory, deleted_names
):
    label_directory(image_root, "voc", output_directory)
    Image.fromarray(np.full((60, 80), 255, np.uint8)).save(find_mask(output_directory, "b"))
    expected_files = read_output_files(output_directory)
    for name in deleted_names:
        if name == ".uavseg":
            shutil.rmtree(output_directory / name)
        else:
            (output_directory / name).unlink()
    label_directory(image_root, "voc", output_directory)
    assert read_output_files(output_directory) == expected_files
    assert len((output_directory / "journal.jsonl").read_text().splitlines()) == 3
