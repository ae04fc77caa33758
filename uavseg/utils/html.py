"""Self-contained HTML pages: Jinja templates with autoescaping, and images embedded as data URIs."""

import base64
import io
import os
from functools import cache
from typing import Any
from urllib.parse import quote

import numpy as np
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from PIL import Image

from uavseg.utils.console import format_percent

_JPEG_QUALITY = 85


def encode_data_uri(content: bytes, image_format: str = "png") -> str:
    """Wrap an encoded image in a base64 data URI.

    Args:
        content: The bytes of an image file.
        image_format: The MIME subtype of ``content``, such as ``png`` or ``jpeg``.
    """
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def embed_image(image: np.ndarray, image_format: str, max_size: int | None = None) -> str:
    """Encode an array as a data URI for the ``src`` of an ``<img>``.

    Args:
        image: (H, W, 3) uint8 RGB.
        image_format: ``png`` or ``jpeg``.
        max_size: The limit of the longer edge in pixels. Larger images are downscaled.
    """
    pil_image = Image.fromarray(image)
    if max_size is not None:
        pil_image.thumbnail((max_size, max_size))
    buffer = io.BytesIO()
    pil_image.save(buffer, image_format, quality=_JPEG_QUALITY)
    return encode_data_uri(buffer.getvalue(), image_format)


def render_template(package: str, template: str, /, **context: Any) -> str:
    """Render a page with every value escaped.

    A template may extend ``page.html.jinja``, which needs a ``title``, and may use the filters
    ``data_uri`` (PNG bytes), ``percent`` (a fraction) and ``link`` (a relative path).

    Args:
        package: The package whose ``templates`` directory contains the template.
        template: The file name without ``.html.jinja``.
        **context: The template's variables. An undefined variable is an error.
    """
    return _get_environment(package).get_template(f"{template}.html.jinja").render(**context)


@cache
def _get_environment(package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader("uavseg.utils"), PackageLoader(package)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"data_uri": encode_data_uri, "percent": format_percent, "link": _quote_path}
    return environment


def _quote_path(path: str) -> str:
    # A file name need not be valid UTF-8, so quote its bytes.
    return quote(os.fsencode(path))
