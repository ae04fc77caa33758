"""Selecting the color and alpha bands of a multi-band raster."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_COLOR_NAMES = ("red", "green", "blue")
_BAND_NUMBER_PATTERN = re.compile(r"(?<![a-z])b[0-9]{1,2}(?![0-9])")
_IGNORED_WORDS = frozenset({"band", "channel", "nm", "um", "µm", "μm", "reflectance", "sr"})
_SPECTRAL_NAME_PATTERN = re.compile(r"red|green|blue|nir|swir|lwir|therm|^(r|g|b|re|ir|pan)$")


class BandSelection(NamedTuple):
    """One-based band indexes, as in GDAL.

    Attributes:
        color: Red, green and blue, or one gray band.
        alpha: The bands that are 0 on pixels without data.
    """

    color: list[int]
    alpha: list[int]


def select_bands(descriptions: Sequence[str | None], interpretations: Sequence[str]) -> BandSelection:
    """Select the color bands by description, else by color interpretation, else by position.

    Args:
        descriptions: Each band's name, such as "Red (668 nm)".
        interpretations: Each band's GDAL color interpretation, such as "red" or "alpha".
    """
    bands = range(1, len(descriptions) + 1)
    names = [_normalize_description(description or "") for description in descriptions]
    alpha_bands = [
        band
        for band, name, interpretation in zip(bands, names, interpretations, strict=True)
        if _is_alpha_band(name, interpretation)
    ]
    candidates = [band for band in bands if band not in alpha_bands]
    if not candidates:
        return BandSelection([1], [])
    # Of "Blue-444" and "Blue", the shorter description is the camera's main band.
    shortest_first = sorted(candidates, key=lambda band: len(descriptions[band - 1] or ""))
    for labels, search_order in ((names, shortest_first), (interpretations, candidates)):
        matches_by_color = [
            [band for band in search_order if labels[band - 1] in (color, color[0])] for color in _COLOR_NAMES
        ]
        if all(matches_by_color):
            return BandSelection([matches[0] for matches in matches_by_color], alpha_bands)
    color_band_count = 3 if len(candidates) >= 3 else 1
    return BandSelection(candidates[:color_band_count], alpha_bands)


def _is_alpha_band(name: str, interpretation: str) -> bool:
    if name in ("alpha", "alpha mask"):
        return True
    # GDAL marks the fourth of four 8-bit bands as alpha by default, even if it holds near infrared.
    return interpretation == "alpha" and not _SPECTRAL_NAME_PATTERN.search(name)


def _normalize_description(description: str) -> str:
    """Return the lowercase words without band numbers and wavelengths: "B4 Red (665 nm)" gives "red"."""
    words = re.findall(r"[^\W\d_]+", _BAND_NUMBER_PATTERN.sub(" ", description.lower()))
    return " ".join(word for word in words if word not in _IGNORED_WORDS)
