"""Building the student, and giving it its initial weights."""

import copy
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from uavseg.config.schemas import Config, StudentSettings
from uavseg.data.geo.options import select_stored_options
from uavseg.errors import UserError, wrap_config_errors
from uavseg.evaluation.thresholds import FALLBACK_THRESHOLD
from uavseg.runtime.architectures import build_network
from uavseg.runtime.formats import read_model_info
from uavseg.runtime.metadata import ModelInfo, VideoInfo
from uavseg.runtime.serialization import read_model
from uavseg.runtime.trust import is_import_path
from uavseg.structures import DRONE_CLASS_NAME, Classes, TaskType
from uavseg.utils.environment import override_environment
from uavseg.utils.seed import derive_seed

logger = logging.getLogger(__name__)


def build_student(
    config: Config,
    classes: Classes,
    gsd: float | None = None,
    object_classes: tuple[str, ...] = (DRONE_CLASS_NAME,),
) -> tuple[nn.Module, ModelInfo]:
    """Return the student with seeded random weights, and the metadata of its model file.

    Args:
        config: The run's settings. A detection model without ``evaluation.threshold`` starts with a default.
        classes: The data set's classes.
        gsd: The meters per pixel of the training images, if it is known.
        object_classes: The classes that a video model distinguishes.
    """
    evaluation = config.evaluation
    is_detection = config.task_type is TaskType.DETECTION
    info = ModelInfo(
        architecture=config.student.architecture,
        options=config.student.options,
        classes=classes,
        dataset=config.dataset.name,
        task=config.task_type,
        feed=evaluation.feed,
        threshold=(evaluation.threshold or FALLBACK_THRESHOLD) if is_detection else None,
        tile=evaluation.tile,
        tile_stride=evaluation.tile_stride,
        boundary_tolerance=evaluation.boundary_tolerance,
        tta=evaluation.tta.value,
        gsd=gsd,
        dataset_options=select_stored_options(config.dataset.options),
        video=VideoInfo(object_classes) if config.loss.READS_VIDEOS else None,
    )
    torch.manual_seed(derive_seed(config.seed, "student"))
    with wrap_config_errors("student", "student.*"):
        network = _build_local_network(info) if is_import_path(info.architecture) else build_network(info)
    mean = getattr(network, "mean", info.mean)
    std = getattr(network, "std", info.std)
    return network, replace(info, mean=mean, std=std)


def _build_local_network(info: ModelInfo) -> nn.Module:
    """Build a user's network on the CPU, as its constructor may read values that meta tensors lack."""
    with torch.device("cpu"):
        network = build_network(info)
        _check_logits(network, info)
    return network.to(torch.get_default_device())


def _check_logits(network: nn.Module, info: ModelInfo) -> None:
    """Refuse a network whose output is not one tensor of logits at a valid stride."""
    size = 2 * info.size_multiple
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            logits = copy.deepcopy(network).eval()(torch.zeros(1, 3, size, size))
    except Exception:  # It may need a GPU or a larger input. Training reports any other error.
        return
    strides = [stride for stride in range(1, size) if info.size_multiple % stride == 0]
    valid_shapes = [(1, info.channels, size // stride, size // stride) for stride in strides]
    if not isinstance(logits, torch.Tensor) or logits.shape not in valid_shapes:
        actual = f"shape {tuple(logits.shape)}" if isinstance(logits, torch.Tensor) else type(logits).__name__
        raise UserError(
            f"student._target_={info.architecture} returned {actual} for an input of shape "
            f"{(1, 3, size, size)}. It must return one tensor of shape (N, {info.channels}, H/s, W/s), "
            f"with a stride s that divides {info.size_multiple}."
        )


def load_initial_weights(network: Any, info: ModelInfo, settings: StudentSettings) -> None:
    """Apply ``student.init``, or else ``student.pretrained``.

    Args:
        network: The student, which is changed in place. Pretrained weights go to its ``load_backbone``.
        info: The student's metadata.
        settings: The ``student`` group.
    """
    if settings.init is not None:
        _load_model_weights(Path(settings.init), network, info)
    elif settings.pretrained is True:
        logger.info(f"Fetching the published weights of {settings.name}, as student.pretrained=true.")
        _load_backbone(network, None)
    elif settings.pretrained:
        _load_backbone(network, Path(settings.pretrained))


def _load_backbone(network: Any, path: Path | None) -> None:
    if not hasattr(network, "load_backbone"):
        raise UserError(
            f"student.pretrained={path or 'true'} needs a method load_backbone(path), which "
            f"{type(network).__name__} does not have. Add the method, or set student.pretrained=false."
        )
    # timm reports the classifier's tensors as unexpected, and the hub advertises its accounts.
    for library in ("timm", "huggingface_hub"):
        logging.getLogger(library).setLevel(logging.ERROR)
    # A third-party network may pass the file to code that unpickles arbitrary objects.
    with override_environment(TORCH_FORCE_WEIGHTS_ONLY_LOAD="1", TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="0"):
        network.load_backbone(path)


def _load_model_weights(path: Path, network: nn.Module, info: ModelInfo) -> None:
    """Copy a model file's weights. If its classes differ, the layers with one channel per class stay new."""
    source_info = read_model_info(path)
    if (source_info.architecture, source_info.options) != (info.architecture, info.options):
        selection = ""
        if is_import_path(source_info.architecture):
            selection = (
                f": if you trust that code, student=custom student._target_={source_info.architecture}"
            )
        raise UserError(
            f"student.init={path} is a {source_info.architecture} with {source_info.options}, but the "
            f"student is a {info.architecture} with {info.options}. "
            f"Choose the one it was trained as{selection}."
        )
    source, _ = read_model(path, trusted_code=[info.architecture])
    state_dict = source.state_dict()
    if _list_output_names(source_info) != _list_output_names(info):
        initial_state = network.state_dict()
        state_dict |= {name: initial_state[name] for name in _find_class_dependent_tensors(info)}
    network.load_state_dict(state_dict)


def _list_output_names(info: ModelInfo) -> tuple[object, ...]:
    return info.classes.names, info.channels, info.video and info.video.class_names


def _find_class_dependent_tensors(info: ModelInfo) -> list[str]:
    """Return the names of the tensors whose shape changes with the number of classes."""
    class_count = info.channels + 1
    classes = Classes(tuple(map(str, range(class_count))), ((0, 0, 0),) * class_count)
    wider_info = replace(info, task=TaskType.SEGMENTATION, threshold=None, classes=classes, video=None)
    with torch.random.fork_rng(devices=[]):
        state_dict = build_network(info).state_dict()
        wider_state_dict = build_network(wider_info).state_dict()
    return [name for name, tensor in state_dict.items() if tensor.shape != wider_state_dict[name].shape]
