"""The settings and per-frame records that an output directory stores."""

import json
from dataclasses import asdict, dataclass
from pathlib import PurePosixPath

from uavseg.data.annotations.structures import FrameAnnotation
from uavseg.utils.hashing import hash_json

# The keys of a line of journal.jsonl, in the order in which they are written.
_JOURNAL_KEY_BY_FIELD = {
    "name": "name",
    "cache_key": "stamp",
    "image_path": "image",
    "mask_checksum": "checksum",
    "boxes": "boxes",
    "uncertainties": "doubts",
    "warnings": "remarks",
}


@dataclass(frozen=True)
class LabelSettings:
    """The options that affect the output files, and so must be equal for all frames of a directory.

    Each field name is both a command-line option and a key of ``labelling.json``.

    Attributes:
        model: The Hugging Face name or the absolute directory of the SAM2 model.
        prompt: ``crops`` or ``frame``.
        modality: ``auto``, ``infrared`` or ``visible``, for frames whose path declares none.
    """

    model: str
    prompt: str
    modality: str


@dataclass(frozen=True)
class FrameRecord:
    """A labeled frame, as stored in the journal and the manifest.

    Attributes:
        name: The name from :func:`~uavseg.labeling.frame_selection.select_frames`.
        cache_key: The result of :func:`compute_cache_key` when the frame was labeled.
        image_path: The POSIX path of the image, relative to the output directory.
        mask_checksum: The CRC-32 of the mask file.
        boxes: x, y, width and height of each box in pixels.
        uncertainties: The uncertainty of each box's mask, from 0 to 1.
        warnings: The warning of each box's mask, or an empty string.
    """

    name: str
    cache_key: str
    image_path: str
    mask_checksum: int
    boxes: list[list[float]]
    uncertainties: list[float]
    warnings: list[str]

    @classmethod
    def from_json(cls, line: str | bytes) -> FrameRecord:
        """Parse a line of the journal.

        Raises:
            ValueError: The line is not a JSON object with exactly the keys of a record.
        """
        values = json.loads(line)
        if not isinstance(values, dict) or values.keys() != set(_JOURNAL_KEY_BY_FIELD.values()):
            raise ValueError(f"{line!r} is not a frame record")
        return cls(**{field: values[key] for field, key in _JOURNAL_KEY_BY_FIELD.items()})

    def to_json(self) -> str:
        """Serialize the record as a line of the journal, without a line break."""
        return json.dumps({_JOURNAL_KEY_BY_FIELD[field]: value for field, value in asdict(self).items()})

    @property
    def mask_path(self) -> str:
        """The POSIX path of the mask, relative to the output directory."""
        image_path = PurePosixPath(self.image_path)
        return str(PurePosixPath("labels", *image_path.parts[1:-1], f"{image_path.stem}_mask.png"))


@dataclass(frozen=True)
class SplitCounts:
    """The size of one split. The field names are keys of ``labelling.json``.

    Attributes:
        frames: The number of labeled frames.
        negatives: The number of those without a box.
    """

    frames: int
    negatives: int


def compute_cache_key(frame: FrameAnnotation) -> str:
    """Hash the size and modification time of a frame's file with its boxes. Empty if the file is missing."""
    try:
        status = frame.source.stat()
    except OSError:
        return ""
    return hash_json(status.st_size, status.st_mtime_ns, frame.frame_index, [box[:4] for box in frame.boxes])[
        :16
    ]
