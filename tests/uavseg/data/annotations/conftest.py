"""A directory of synthetic images, videos and annotation files."""

from pathlib import Path

import av
import pytest
from PIL import Image

from tests.uavseg.data.annotations.reader_helpers import draw_image


class SourceDirectory:
    """Writes files below ``root``. Images are those of ``draw_image``."""

    def __init__(self, root):
        self.root = root
        self._image_count = 0

    def prepare_path(self, name):
        """Return the path of a file, after creating its directory."""
        path = Path(self.root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write_text(self, name, content):
        self.prepare_path(name).write_text(content, encoding="utf-8", newline="")

    def write_image(self, name, *targets, **options):
        image = draw_image(*targets)
        # One pixel differs between images, so that none is skipped as a duplicate.
        self._image_count += 1
        image[-1, self._image_count % 80] = 90
        Image.fromarray(image).save(self.prepare_path(name), **options)

    def write_voc(self, name, *objects, size=(80, 60)):
        """Write an XML file. Each object is a class name and 1-based inclusive corners."""
        object_elements = "".join(
            f"<object><name>{class_name}</name><bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax>"
            f"<ymax>{y1}</ymax></bndbox></object>"
            for class_name, x0, y0, x1, y1 in objects
        )
        size_element = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
        self.write_text(name, f"<annotation>{size_element}{object_elements}</annotation>")

    def write_yolo(self, *names, content):
        """Write an image and a label file for each name, in ``labels/`` if the image is in ``images/``."""
        for name in names:
            self.write_image(f"{name}.jpg")
            self.write_text(f"{name.replace('images/', 'labels/')}.txt", content)

    def write_video(self, name, images):
        with av.open(str(self.prepare_path(name)), "w") as container:
            height, width = images[0].shape[:2]
            stream = container.add_stream("mpeg4", rate=20, bit_rate=4_000_000, width=width, height=height)
            for image in images:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
            container.mux(stream.encode())


@pytest.fixture
def source(tmp_path):
    return SourceDirectory(tmp_path / "vol (1), données")
