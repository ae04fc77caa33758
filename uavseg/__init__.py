"""Train, compare and ship small segmentation networks for drones."""

import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from uavseg.errors import UserError
from uavseg.utils.imports import create_lazy_getter

if TYPE_CHECKING:
    from uavseg.runtime.segmenter import Segmenter
    from uavseg.sweeps.result import TrainingResult

# On import, albumentations would ask PyPI for its newest version, and the others would report their use.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# OpenVINO and NNCF fall back on stubs if this cannot be imported. Its own switch prints a notice.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

__all__ = ["Segmenter", "TrainingResult", "UserError", "load", "train"]
__getattr__ = create_lazy_getter(__file__)


def load(
    path: str | os.PathLike[str],
    *,
    device: str = "auto",
    tile: int | None = None,
    threshold: float | None = None,
    tta: bool | None = None,
    trusted_code: Iterable[str] = (),
) -> Segmenter:
    """Open a model file. Calling the result on an image gives its H×W class ids.

    Args:
        path: A ``model.safetensors``, an exported ``.onnx`` or ``.xml`` file, or a directory with one.
        device: ``auto``, ``cpu``, ``cuda``, ``cuda:N`` or ``mps``.
        tile: The size of the tiles in pixels, in place of the one stored in the file.
        threshold: For drone models, the probability that a pixel must exceed, in place of the file's.
        tta: Whether to average each frame with its mirror image, in place of the file's setting.
        trusted_code: The dotted paths of your own networks that the file may import.
    """
    from uavseg.runtime.segmenter import load_segmenter

    return load_segmenter(
        path, device=device, tile=tile, threshold=threshold, tta=tta, trusted_code=trusted_code
    )


def train(overrides: Iterable[str], *, config_dir: str | os.PathLike[str] | None = None) -> TrainingResult:
    """Train a run as ``uavseg train`` does, and return it. The same call resumes or reuses it.

    Args:
        overrides: The command's ``KEY=VALUE`` arguments, such as ``["dataset=synthetic", "budget=quick"]``.
        config_dir: A directory of custom config groups.

    Raises:
        UserError: A setting, a file or the environment is invalid, or the run diverged.
        KeyboardInterrupt: Training was interrupted. The same call resumes it.
    """
    from uavseg.sweeps.python_api import train_from_overrides

    return train_from_overrides(overrides, config_dir)
