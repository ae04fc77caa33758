"""Behavior that all annotation formats share."""

import pytest

from tests.uavseg.data.annotations.reader_helpers import YOLO_ROW, encode_coco, read_source
from uavseg.errors import UserError


@pytest.mark.parametrize(
    ("box_format", "files", "cause"),
    [
        ("voc", {"a.xml": "<annotation><object>"}, "Cannot read .*a.xml as Pascal VOC"),
        ("voc", {"a.txt": YOLO_ROW}, "no frames with voc boxes.*--format"),
        ("coco", {"a.json": encode_coco(["a.jpg"], [{"image_id": 7}])}, "image 7, which is not listed"),
        ("coco", {"a.json": encode_coco(["a.jpg"], [{"bbox": [1, 2]}])}, "Cannot read .*a.json as COCO"),
        ("coco", dict.fromkeys(["a.json", "b.json"], encode_coco(["a.jpg"], [{}])), "described twice"),
        ("yolo", {"a.txt": YOLO_ROW, "a.png": ""}, "matches .*a.jpg and .*a.png"),
    ],
)
def test_read_annotations_names_malformed_file(source, box_format, files, cause):
    source.write_image("a.jpg")
    for name, content in files.items():
        source.write_text(name, content)
    with pytest.raises(UserError, match=cause):
        read_source(source, box_format)
