"""Class ids and probabilities of an image's pixels, from logits on a coarser or unaligned grid."""

from collections.abc import Iterator

import cv2
import numpy as np

from uavseg.runtime.postprocess import compute_argmax

_ROWS_PER_CHUNK = 16


class LogitInterpolator:
    """Interpolates logits bilinearly (``align_corners=False``), a few rows at a time.

    Args:
        logits: h×w×C float32.
        rows: The distance of each pixel row's center from the top edge of ``logits``, in its elements.
        columns: The same for each pixel column, from the left edge.
    """

    def __init__(self, logits: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
        self._planes = np.ascontiguousarray(logits.transpose(2, 0, 1))
        self._rows = _find_neighbors(rows, logits.shape[0])
        self._columns = _find_neighbors(columns, logits.shape[1])
        self._size = (len(rows), len(columns))

    def compute_mask(self) -> np.ndarray:
        """Return H×W uint8, the channel of each pixel's highest logit."""
        mask = np.empty(self._size, np.uint8)
        for rows, planes in self._interpolate_chunks():
            mask[rows] = compute_argmax(planes)
        return mask

    def compute_logits(self) -> np.ndarray:
        """Return the C×H×W float32 logits."""
        return np.concatenate([planes for _, planes in self._interpolate_chunks()], axis=1)

    def compute_probabilities(self) -> np.ndarray:
        """Return the H×W×C float32 softmax."""
        probabilities = np.empty((*self._size, len(self._planes)), np.float32)
        for rows, planes in self._interpolate_chunks():
            probabilities[rows] = (planes / _exponentiate_logits(planes)).transpose(1, 2, 0)
        return probabilities

    def compute_confidence(self, mask: np.ndarray) -> np.ndarray:
        """Return H×W uint8, 255 times the probability of each pixel's id in ``mask``, or 0 without data."""
        confidence = np.empty(self._size, np.uint8)
        for rows, planes in self._interpolate_chunks():
            total = _exponentiate_logits(planes)
            selected = np.zeros_like(total)
            for class_id, plane in enumerate(planes):
                cv2.copyTo(plane, (mask[rows] == class_id).view(np.uint8), selected)
            confidence[rows] = cv2.divide(selected, total, scale=255, dtype=cv2.CV_8U)
        return confidence

    def _interpolate_chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield each range of rows, and its C×rows×W logits."""
        left, right, column_weights = self._columns
        for top in range(0, self._size[0], _ROWS_PER_CHUNK):
            rows = slice(top, top + _ROWS_PER_CHUNK)
            above, below, weights = (values[rows] for values in self._rows)
            coarse_planes = np.ascontiguousarray(self._planes[:, above[0] : below[-1] + 1])
            planes = coarse_planes.take(left, axis=2, mode="clip")
            planes += (coarse_planes.take(right, axis=2, mode="clip") - planes) * column_weights
            # One small matrix product is several times faster than gathering and mixing the rows.
            row_weights = np.zeros((len(above), planes.shape[1]), np.float32)
            row_weights[range(len(above)), below - above[0]] = weights
            row_weights[range(len(above)), above - above[0]] += 1 - weights
            yield rows, row_weights @ planes


def _find_neighbors(positions: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the index before and the index after each position, and the weight of the second."""
    coordinates = np.clip(positions - 0.5, 0, length - 1)
    before = coordinates.astype(np.intp)
    return before, np.minimum(before + 1, length - 1), (coordinates - before).astype(np.float32)


def _exponentiate_logits(planes: np.ndarray) -> np.ndarray:
    """Replace C×H×W logits with the numerators of their softmax, and return its H×W denominators."""
    planes -= planes.max(axis=0)
    values = planes.reshape(len(planes), -1)
    cv2.exp(values, values)
    return planes.sum(axis=0)
