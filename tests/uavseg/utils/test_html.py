import base64
import io

import numpy as np
import pytest
from jinja2 import UndefinedError
from PIL import Image

from uavseg.utils.html import embed_image, render_template


def test_render_template_escapes_values():
    page = render_template("uavseg.utils", "page", title="<b>&")
    assert "<h1>&lt;b&gt;&amp;</h1>" in page


def test_render_template_rejects_undefined_variable():
    with pytest.raises(UndefinedError, match="title"):
        render_template("uavseg.utils", "page")


@pytest.mark.parametrize(("max_size", "expected_size"), [(None, (40, 20)), (10, (10, 5)), (80, (40, 20))])
def test_embed_image_limits_size(max_size, expected_size):
    header, payload = embed_image(np.zeros((20, 40, 3), np.uint8), "png", max_size).split(",")
    assert header == "data:image/png;base64"
    assert Image.open(io.BytesIO(base64.b64decode(payload))).size == expected_size
