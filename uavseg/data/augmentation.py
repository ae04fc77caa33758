"""The optional augmentations of the ``augmentation`` group, which follow the crops of any recipe."""

from collections.abc import Callable

import albumentations
import cv2
import numpy as np

from uavseg.config.schemas import AugmentationSettings
from uavseg.data.photometric import add_clutter, add_gaussian_blob, add_line_distractor, add_pixel_noise
from uavseg.data.transforms import Crop, CropTransform, instantiate_transforms
from uavseg.errors import wrap_config_errors
from uavseg.utils.seed import derive_seed

_INPAINTING_RADIUS = 3


class CropAugmenter:
    """Adds distractors and inversion, then vertical flips and quarter turns, then the listed transforms.

    Args:
        settings: The ``augmentation`` group.
        crop_size: The height and width of a crop, in pixels.

    Raises:
        UserError: ``settings.transforms`` is invalid.
    """

    def __init__(self, settings: AugmentationSettings, crop_size: int) -> None:
        probabilities = (
            settings.clutter,
            settings.stalks,
            settings.invert,
            settings.smudges,
            settings.specks,
        )
        self.probabilities = [probability or 0.0 for probability in probabilities]
        orientations = [
            albumentations.VerticalFlip(p=settings.vertical_flip),
            albumentations.RandomRotate90(p=settings.rotate90),
        ]
        transforms = [transform for transform in orientations if transform.p]
        transforms += instantiate_transforms(settings.transforms)
        self.transform = None
        if transforms:
            with wrap_config_errors("augmentation", "augmentation.transforms"):
                self.transform = CropTransform(transforms, crop_size)
                self.transform.check_outputs()

    def __call__(
        self, crop: Crop, seed: int, sample_other_crop: Callable[[np.random.Generator], Crop]
    ) -> Crop:
        """Augment a crop.

        Args:
            crop: The input, which is not modified.
            seed: Decides every random choice.
            sample_other_crop: Returns a random crop, whose background is the texture of the clutter.
        """
        if any(self.probabilities):
            generator = np.random.default_rng(derive_seed(seed, "distractors"))
            crop = crop | {"image": self._add_distractors(crop, generator, sample_other_crop)}
        return crop if self.transform is None else self.transform(crop, seed)

    def _add_distractors(
        self,
        crop: Crop,
        generator: np.random.Generator,
        sample_other_crop: Callable[[np.random.Generator], Crop],
    ) -> np.ndarray:
        decisions = generator.random(len(self.probabilities)) < self.probabilities
        has_clutter, has_line, is_inverted, has_blob, has_pixel_noise = decisions
        image = crop["image"].astype(np.float32)
        target_mask = (crop["labels"] == 1).view(np.uint8)
        if has_clutter:
            image = add_clutter(image, target_mask, _erase_targets(sample_other_crop(generator)), generator)
        if has_line:
            image = add_line_distractor(image, target_mask, generator)
        if is_inverted:
            image = 255 - image
        if has_blob:
            image = add_gaussian_blob(image, generator)
        if has_pixel_noise:
            image = add_pixel_noise(image, generator)
        return image.round().clip(0, 255).astype(np.uint8)


def _erase_targets(crop: Crop) -> np.ndarray:
    """Return the image with its targets inpainted. Whole frames without a target are too rare to sample."""
    target_mask = cv2.dilate((crop["labels"] == 1).view(np.uint8), np.ones((5, 5), np.uint8))
    return cv2.inpaint(crop["image"], target_mask, _INPAINTING_RADIUS, cv2.INPAINT_TELEA)
