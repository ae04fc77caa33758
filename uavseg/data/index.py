"""The index of a data set's labeled samples."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from uavseg.data.labels import LabelCoding, LabelSource, ignore_invalid_pixels, read_labels
from uavseg.errors import UserError
from uavseg.io.raster import read_raster
from uavseg.structures import Boxes, Classes

MODALITIES = ("infrared", "visible")
SPLIT_SPELLINGS = {
    "train": ("train", "training", "trn"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
SPLIT_BY_SPELLING = {name: split for split, spellings in SPLIT_SPELLINGS.items() for name in spellings}


@dataclass(frozen=True)
class Sample:
    """The files of one labeled image.

    Attributes:
        name: An identifier that is unique within the split. It may contain slashes.
        image: The path of the image.
        mask: The path of the mask. With ``label_source``, the annotation file that messages name.
        modality: One of ``MODALITIES``, or None if the layout does not record it.
        boxes: The ground-truth boxes of its drones, or None if the data set has none for this image.
        label_source: Computes the labels, or None to read them from ``mask``.
        image_digest: Identifies the image in run names, or None to use the digest of its file.
    """

    name: str
    image: Path
    mask: Path
    modality: str | None = None
    boxes: Boxes | None = None
    label_source: LabelSource | None = None
    image_digest: str | None = None


@dataclass(frozen=True)
class DataIndex:
    """The samples and classes of a data set. Building it decodes no image, except for ``dataset=geo``.

    Attributes:
        name: The value of ``dataset.name``.
        root: The directory that directly contains the data set.
        classes: The class names and display colors.
        coding: How the masks store the classes.
        splits: Those of ``train``, ``val`` and ``test`` that have labeled samples.
        notes: Messages for the user, such as how a split was made.
        is_partial: Whether the data is known to differ in size from the published data set of that name.
        overlaps: A sentence for each known way in which the splits share recordings or scenes.
        allows_overlap: Whether near-identical frames in two splits are recorded instead of rejected.
        gsd: The meters per pixel of the images, if the layout determines it.
        has_map_blocks: Whether each sample is a block of a map, with a ``MapBlock`` as its label source.
        has_videos: Whether each sample is a ``VideoSample``, which has no image or mask to read.
        stills: Images with masks that are added to the training videos.
    """

    name: str
    root: Path
    classes: Classes
    coding: LabelCoding
    splits: dict[str, Sequence[Sample]]
    notes: list[str] = field(default_factory=list)
    is_partial: bool = False
    overlaps: list[str] = field(default_factory=list)
    allows_overlap: bool = False
    gsd: float | None = None
    has_map_blocks: bool = False
    has_videos: bool = False
    stills: DataIndex | None = None

    def get_split(self, name: str) -> Sequence[Sample]:
        """Return the samples of a required split.

        Raises:
            UserError: The data set has no labeled samples in the split ``name``.
        """
        if name not in self.splits:
            raise UserError(
                f"{self.root} has no labelled '{name}' split, only: {', '.join(self.splits)}. "
                f"Add the {name} images and their masks, in the same structure as the other splits."
            )
        return self.splits[name]

    def read_labels(self, sample: Sample) -> np.ndarray:
        """Return the H×W uint8 class ids of a sample, from its label source or its mask file."""
        if sample.label_source is not None:
            return sample.label_source.read_labels()
        return read_labels(sample.mask, self.coding)

    def read_sample(self, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        """Decode and check a sample.

        Returns:
            The H×W×3 uint8 RGB image, and its H×W uint8 labels, which ignore pixels without data.

        Raises:
            UserError: A file cannot be decoded, the sizes differ, or a box lies outside the image.
        """
        image, valid_mask = read_raster(sample.image)
        labels = self.read_labels(sample)
        check_mask_size(sample, image.shape, labels.shape)
        check_boxes(sample, labels.shape)
        return image, ignore_invalid_pixels(labels, valid_mask)


def check_boxes(sample: Sample, image_shape: Sequence[int]) -> None:
    """Reject a box that lies entirely outside its image, because no detection could match it.

    Args:
        sample: The sample whose boxes to check. A box may cross the image border.
        image_shape: The height and width of the image.
    """
    image_height, image_width = image_shape[:2]
    for x, y, width, height in sample.boxes or ():
        if x >= image_width or y >= image_height or x + width <= 0 or y + height <= 0:
            raise UserError(
                f"The box {[x, y, width, height]} in boxes.json is outside {sample.image}, which is "
                f"{image_width}×{image_height}. Give x, y, w and h in that image's pixels, or remove the box."
            )


def check_mask_size(sample: Sample, image_shape: tuple[int, ...], mask_shape: tuple[int, ...]) -> None:
    """Reject a mask whose size differs from that of its image.

    Args:
        sample: The sample, whose paths the error names.
        image_shape: (H, W, 3) of the decoded image.
        mask_shape: (H, W) of the decoded mask.
    """
    height, width = image_shape[:2]
    mask_height, mask_width = mask_shape
    if (height, width) == (mask_height, mask_width):
        return
    if (height, width) == (mask_width, mask_height):
        advice = "Images are rotated by their EXIF orientation: rotate the mask to match, or remove that tag."
    else:
        advice = "Export the mask at the size of the image."
    raise UserError(
        f"{sample.mask} is {mask_width}×{mask_height}, but its image {sample.image} "
        f"is {width}×{height}. {advice}"
    )
