"""The options of ``uavseg predict``, and the job that it runs for each source."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from uavseg.io.manifest import SourceResult
    from uavseg.runtime.zones import IgnoredZones

# The values of ``Result.command`` in the manifest.
PREDICT_COMMAND = "predict"
REPORT_COMMAND = "predict-report"
SUBMISSION_COMMAND = "submission"
SUBMISSION_FILE = "submission.zip"

type SourceKind = Literal["image", "map", "video", "live"]
"""``map`` is a GeoTIFF that is processed by window, and ``live`` is a camera or a stream."""

SEQUENCE_KINDS = ("video", "live")
DEFAULT_MIN_PIXELS = 25
"""The size of the smallest polygon of a segmentation model, unless ``--min-area`` is given."""


class PolygonFormat(StrEnum):
    """A vector file format. The value is its suffix."""

    GEOJSON = "geojson"
    GEOPACKAGE = "gpkg"


@dataclass(frozen=True)
class PredictionOptions:
    """The settings that a source's outputs depend on.

    Attributes:
        model: A JSON-serializable description of the model, its settings and the code.
        masks: Whether to write masks.
        overlays: Whether to write overlays.
        every: Predict every Nth frame of a video file.
        max_frames: The maximum number of frames to predict from each video or live source.
        confidence: Whether to write the confidence of each pixel.
        polygons: The format in which to write the polygons of images and maps.
        min_area: The area of the smallest polygon, in square meters.
        gsd: The ground resolution in meters per pixel, for sources whose georeference gives none.
        bands: The one-based numbers of the red, green and blue bands, or of a gray band.
        zones: The zones in which a detection model's boxes are ignored.
    """

    model: dict[str, Any]
    masks: bool = True
    overlays: bool = False
    every: int = 1
    max_frames: int | None = None
    confidence: bool = False
    polygons: PolygonFormat | None = None
    min_area: float | None = None
    gsd: float | None = None
    bands: tuple[int, ...] | None = None
    zones: IgnoredZones | None = None


@dataclass(frozen=True)
class PredictionJob:
    """One source, and the paths of its outputs relative to the output directory.

    Attributes:
        kind: How the source is read.
        source: The path or URL to read. A URL can contain credentials, so messages use ``result.label``.
        result: The manifest entry of the outputs.
        mask_path: A file, or a directory for a video or live source. None writes no mask.
        overlay_path: A file. None writes no overlay.
        previous_result: The manifest entry that ``result`` replaces.
        confidence_path: Like ``mask_path``, for the confidence.
        polygon_paths: The polygon file in each format.
        min_area: The area of the smallest polygon in square meters, or None for the default.
        mot_path: The MOTChallenge file of a detection model's sequence. None for a source without tracks.
    """

    kind: SourceKind
    source: str
    result: SourceResult
    mask_path: str | None
    overlay_path: str | None
    previous_result: SourceResult | None = None
    confidence_path: str | None = None
    polygon_paths: dict[PolygonFormat, str] = field(default_factory=dict)
    min_area: float | None = None
    mot_path: str | None = None

    @property
    def output_paths(self) -> list[str]:
        """The paths of all requested outputs."""
        paths = (self.mask_path, self.overlay_path, self.confidence_path, self.mot_path)
        return [path for path in (*paths, *self.polygon_paths.values()) if path]
