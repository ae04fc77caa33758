"""Hypothesis settings and strategies that several test packages use."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

DETERMINISTIC = settings(derandomize=True, database=None, deadline=None, max_examples=60)
"""Generates the same examples in every run."""


def generate_masks(ids, shape=None):
    """Return a strategy for uint8 masks of ``ids``, with ``shape`` or else up to 9×9 pixels."""
    shapes = shape or array_shapes(min_dims=2, max_dims=2, max_side=9)
    return arrays(np.uint8, shapes, elements=st.sampled_from(ids), fill=st.nothing())
