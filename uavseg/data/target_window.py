"""The window of a frame that shows its drone, for example images."""

import numpy as np

from uavseg.runtime.postprocess import find_blobs

MIN_WINDOW_SIZE = 96


def find_target_window(labels: np.ndarray, min_size: int = MIN_WINDOW_SIZE) -> tuple[slice, slice]:
    """Find a square window around the drone with the largest bounding box.

    Args:
        labels: H×W class ids, 1 on drones.
        min_size: The minimum size of the window in pixels, unless the frame is smaller.

    Returns:
        The rows and columns of the window, or of the whole frame if it has no drone.
    """
    boxes = find_blobs(labels == 1)
    if not boxes:
        return slice(None), slice(None)
    left, top, width, height, _ = map(int, max(boxes, key=lambda box: box[2] * box[3]))
    size = min(*labels.shape, max(min_size, 2 * width, 2 * height))
    top = min(max(top + (height - size) // 2, 0), labels.shape[0] - size)
    left = min(max(left + (width - size) // 2, 0), labels.shape[1] - size)
    return slice(top, top + size), slice(left, left + size)
