"""Writers of small exports. Their images are 80×60, and all formats can describe ``draw_expected_labels``."""

import json

import numpy as np

from tests.datasets import open_layout

ROAD = [[10, 10], [50, 10], [50, 40], [10, 40]]
ROOF = [[40, 30], [60, 30], [60, 50], [40, 50]]


def draw_expected_labels(outline_width=0):
    """Return the labels of ``ROAD`` below ``ROOF``. Some tools include the right and bottom outline."""
    labels = np.zeros((60, 80), np.uint8)
    labels[10 : 40 + outline_width, 10 : 50 + outline_width] = 1
    labels[30 : 50 + outline_width, 40 : 60 + outline_width] = 2
    return labels


def list_samples(index):
    return sorted((sample for split in index.splits.values() for sample in split), key=lambda s: s.image)


def read_first_labels(source):
    """Return the index of an export, and the labels of its first image."""
    index = open_layout("folder", source.root)
    return index, index.read_sample(list_samples(index)[0])[1]


def write_coco(source, *annotations, name="instances.json", file_names=("a.jpg",), size=(80, 60), **entries):
    """Write annotations that are roads in the first image, unless they override those keys."""
    content = {
        "images": [
            {"id": index, "file_name": file_name, "width": size[0], "height": size[1]}
            for index, file_name in enumerate(file_names)
        ],
        "annotations": [
            {"id": number, "image_id": 0, "category_id": 1} | annotation
            for number, annotation in enumerate(annotations, 1)
        ],
        "categories": [{"id": 7, "name": "roof"}, {"id": 1, "name": "road"}],
    }
    source.write_text(name, json.dumps(content | entries))


def encode_polygon(vertices, **entries):
    """Return a COCO annotation."""
    return {"segmentation": [np.ravel(vertices).tolist()], **entries}


def write_labelme(source, *shapes, name="a.json", size=(80, 60)):
    """Write shapes, each a label, a shape type, points and optionally a mask."""
    content = {
        "shapes": [dict(zip(("label", "shape_type", "points", "mask"), s, strict=False)) for s in shapes],
        "imagePath": "..\\old name.jpg",
        "imageWidth": size[0],
        "imageHeight": size[1],
    }
    source.write_text(name, json.dumps(content))


def write_cvat(source, shapes, other_elements=""):
    source.write_text(
        "annotations.xml",
        "<annotations><meta><task><labels><label><name>road</name><color>#fa3253</color></label>"
        "<label><name>roof</name></label><label><name>night</name><type>tag</type></label></labels></task>"
        f'</meta>\n<image name="a.jpg" width="80" height="60">{shapes}</image>{other_elements}</annotations>',
    )


def encode_annotation(*values, **entries):
    """Return a Label Studio annotation."""
    results = [
        {"id": f"r{number}", "original_width": 80, "original_height": 60, "value": value}
        for number, value in enumerate(values, 1)
    ]
    return {"result": results, **entries}


def encode_region(class_name, vertices):
    """Return the value of a Label Studio polygon."""
    return {"points": (np.array(vertices) / [0.8, 0.6]).tolist(), "polygonlabels": [class_name]}


def write_label_studio(source, *annotations, url="/data/upload/3/0123abcd-a.jpg"):
    source.write_text(
        "project.json", json.dumps([{"id": 5, "data": {"img": url}, "annotations": annotations}])
    )


def write_scene(source, format_name):
    """Describe ``ROAD`` below ``ROOF`` for ``a.jpg``, with the roof first where order does not decide."""
    match format_name:
        case "coco":
            write_coco(source, encode_polygon(ROAD), encode_polygon(ROOF, category_id=7))
        case "yolo":
            source.write_text("data.yaml", "names: [road, roof]")
            road, roof = (" ".join(map(str, (np.add(v, 0.5) / [80, 60]).ravel())) for v in (ROAD, ROOF))
            source.write_text("a.txt", f"1 {roof}\n0 {road}\n")
        case "labelme":
            write_labelme(source, ("road", "polygon", ROAD), ("roof", "rectangle", [ROOF[2], ROOF[0]]))
        case "cvat":
            write_cvat(
                source,
                '<box label="roof" xtl="40" ytl="30" xbr="60" ybr="50" z_order="1"/><tag label="night"/>'
                '<polygon label="road" points="10,10;50,10;50,40;10,40" z_order="0"/>',
            )
        case "label_studio":
            write_label_studio(
                source, encode_annotation(encode_region("road", ROAD), encode_region("roof", ROOF))
            )
