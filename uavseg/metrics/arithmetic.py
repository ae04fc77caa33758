"""Division for scores that can be undefined."""


def safe_divide(numerator: float, denominator: float) -> float | None:
    """Return ``numerator / denominator``, or None if ``denominator`` is 0.

    None is ``null`` in JSON, and NaN in a float array.

    Args:
        numerator: A count or a sum.
        denominator: A non-negative count or sum.
    """
    return numerator / denominator if denominator else None
