"""A synthetic training frame."""

from types import SimpleNamespace

import numpy as np


def create_frame(shape=(200, 300)):
    """Return a gray frame with a dark drone near the right edge and a bright bird."""
    image = np.full((*shape, 3), 100, np.uint8)
    image[20:30, -16:-4] = 0
    image[148:152, 40:44] = 255
    labels = np.zeros(shape, np.uint8)
    labels[20:30, -16:-4] = 1
    return SimpleNamespace(image=image, labels=labels)
