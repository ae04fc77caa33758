import json

import pytest

from tests.uavseg.data.annotations.reader_helpers import draw_image
from uavseg.data.annotations.antiuav import read_antiuav
from uavseg.data.annotations.file_index import FileTree
from uavseg.data.annotations.report import AnnotationReport
from uavseg.errors import UserError

FIRST_DRONE = {"exist": [1, 0], "gt_rect": [[1, 2, 3, 4], []]}


def read_boxes(source, objects, *, single_object=FIRST_DRONE, all_objects=True):
    source.write_video("s/infrared.mp4", [draw_image()] * 2)
    source.write_text("s/objects.json", json.dumps(objects))
    if single_object:
        source.write_text("s/infrared.json", json.dumps(single_object))
    frames = read_antiuav(FileTree(source.root), AnnotationReport(), all_objects=all_objects)
    assert {frame.modality for frame in frames} == {"infrared"}
    return [frame.boxes for frame in frames]


@pytest.mark.parametrize("single_object", [FIRST_DRONE, None])
def test_objects_gives_every_box_with_its_class(source, single_object):
    objects = {"Drone": [[[1, 2, 3, 4], [10, 10, 5, 5]], []], "bird": [[], [[20, 20, 2.5, 2]]]}
    assert read_boxes(source, objects, single_object=single_object) == [
        [(1, 2, 4, 6, "drone"), (10, 10, 15, 15, "drone")],
        [(20, 20, 22.5, 22, "bird")],
    ]


def test_objects_without_drone_class_keeps_single_object_boxes(source):
    boxes = read_boxes(source, {"bird": [[[20, 20, 2, 2]], []]})
    assert boxes == [[(1, 2, 4, 6, "drone"), (20, 20, 22, 22, "bird")], []]


def test_objects_is_read_only_on_request(source):
    boxes = read_boxes(source, {"bird": [[[20, 20, 2, 2]], []]}, all_objects=False)
    assert boxes == [[(1, 2, 4, 6, "drone")], []]


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([], "does not map class names"),
        ({"drone": [[], []], "bird": [[]]}, "'drone' has 2, 'bird' has 1"),
        ({"drone": [[], [1, 2, 3, 4]]}, "class 'drone', frame 1"),
        ({"drone": [[[1, 2, 3]], []]}, "class 'drone', frame 0"),
        ({"drone": [[], []], "Drone": [[], []]}, "twice"),
        ({"drone": [[], [], []]}, "has 2 frames, but .*objects.json describes 3"),
    ],
)
def test_objects_rejects_malformed_file(source, objects, message):
    with pytest.raises(UserError, match=message):
        read_boxes(source, objects)


def test_objects_rejects_file_next_to_two_videos(source):
    source.write_video("s/visible.mp4", [draw_image()] * 2)
    with pytest.raises(UserError, match="could describe"):
        read_boxes(source, {"drone": [[], []]})
