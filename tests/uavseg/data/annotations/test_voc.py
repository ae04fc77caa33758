import pytest

from tests.uavseg.data.annotations.reader_helpers import BOX, get_corners, get_splits, read_source


def test_voc_matches_equal_stems_by_split(source):
    for split in ("train", "val"):
        source.write_image(f"{split}/img/00001.jpg")
    source.write_image("train/img/00002.jpg")
    source.write_image("train/img/00003.jpg")
    source.write_voc("train/xml/00001.xml", ("UAV", 21, 13, 40, 24), ("uav ", 71, -5, 95, 10))
    source.write_voc("train/xml/00003.xml", ("UAV", 21, 13, 40, 12))
    source.write_voc("val/xml/00001.xml")
    source.write_voc("val/xml/00002.xml", ("UAV", 1, 1, 9, 9))
    frames, report = read_source(source, "voc")
    assert [frame.split for frame in frames] == ["train", "val"]
    assert get_corners(frames) == [[BOX, [70, 0, 80, 10]], []]
    assert report.skipped == {
        "the image is missing": [str(source.root / "val/xml/00002.xml")],
        "no annotation file describes the image": [str(source.root / "train/img/00002.jpg")],
        "a target has no usable box": [str(source.root / "train/img/00003.jpg")],
    }


def test_voc_reads_devkit_split_lists(source):
    for stem in ("a.1", "b", "c"):
        source.write_image(f"VOC2007/JPEGImages/{stem}.jpg")
        source.write_image(f"VOC2007/SegmentationClass/{stem}.png")
        source.write_voc(f"VOC2007/Annotations/{stem}.xml", ("drone", 21, 13, 40, 24))
    for split, stems in {"test": "b\nc", "train": "\ufeffa.1 \r\n\r\n", "val": "b"}.items():
        source.write_text(f"VOC2007/ImageSets/Main/{split}.txt", stems)
    frames, _ = read_source(source, "voc")
    assert [(frame.source.name, frame.split) for frame in frames] == [
        ("a.1.jpg", "train"),
        ("b.jpg", "val"),
        ("c.jpg", "test"),
    ]


def test_voc_equal_corners_are_one_pixel(source):
    for stem, box in {"a": (21, 13, 21, 13), "b": (21, 13, 40, 13), "c": (0, 0, 0, 0)}.items():
        source.write_image(f"{stem}.jpg")
        source.write_voc(f"{stem}.xml", ("drone", *box))
    assert get_corners(read_source(source, "voc")[0]) == [[[20, 12, 21, 13]], [[20, 12, 40, 13]]]


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("gb2312", "无人机"),
        ("GBK", "無人機"),
        ("Big5", "無人機"),
        ("Shift_JIS", "ドローン"),
        ("EUC-KR", "드론"),
        ("windows-1251", "дрон"),
        ("UTF-16", "дрон"),
    ],
)
def test_voc_uses_declared_encoding(source, encoding, name):
    source.write_image("a.jpg")
    source.write_voc("a.xml", (name, 21, 13, 40, 24))
    path = source.prepare_path("a.xml")
    content = f'<?xml version="1.0" encoding="{encoding}"?><!-- export -->{path.read_text("utf-8")}'
    path.write_bytes(content.encode(encoding))
    assert get_corners(read_source(source, "voc", classes=[name])[0]) == [[BOX]]


@pytest.mark.parametrize(
    "geometry",
    [
        "<bndbox><xmin>21</xmin><ymin>13</ymin><xmax>40</xmax><ymax>24</ymax></bndbox><attributes>"
        "<attribute><name>track_id</name><value>3</value></attribute>"
        "<attribute><name>rotation</name><value>270.0</value></attribute></attributes>",
        "<robndbox><cx>30</cx><cy>18</cy><w>20</w><h>12</h><angle>1.570796327</angle></robndbox>",
    ],
    ids=["cvat", "rolabelimg"],
)
def test_voc_rotated_box_gives_bounds(source, geometry):
    source.write_image("a.jpg")
    source.write_text("a.xml", f"<annotation><object><name>drone</name>{geometry}</object></annotation>")
    assert get_corners(read_source(source, "voc")[0]) == [[[24, 8, 36, 28]]]


@pytest.mark.parametrize("mask_directory", ["SegmentationClass", "SegmentationObject", "masks"])
def test_voc_masks_are_never_images(source, mask_directory):
    for stem in ("frame_0", "frame_1", "frame_2"):
        source.write_image(f"{mask_directory}/{stem}.png")
        source.write_voc(f"Annotations/{stem}.xml", ("drone", 21, 13, 40, 24))
    source.write_image("JPEGImages/frame_0.jpg")
    source.write_image("JPEGImages/frame_1.jpg")
    source.write_text("ImageSets/Main/train.txt", "frame_0")
    source.write_text("ImageSets/Main/val.txt", "frame_1")
    source.write_text("ImageSets/Action/train.txt", "frame_0  1")
    source.write_text("ImageSets/Segmentation/train.txt", "frame_1")
    frames, report = read_source(source, "voc")
    assert get_splits(frames) == {"frame_0": "train", "frame_1": "val"}
    assert report.skipped == {"the image is missing": [str(source.root / "Annotations/frame_2.xml")]}


def test_voc_filename_selects_among_equal_stems(source):
    source.write_image("a.jpg")
    source.write_image("a.png")
    source.write_text("a.xml", "<annotation><filename>a.png</filename></annotation>")
    assert [frame.source.name for frame in read_source(source, "voc")[0]] == ["a.png"]
