"""Any architecture and encoder of segmentation-models-pytorch (smp) as a student."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from segmentation_models_pytorch import DPT, MODEL_ARCHITECTURES_MAPPING, PAN
from torch import Tensor, nn

from mekd.students import smp_encoders
from mekd.students.base import PYRAMID_STRIDES, Decoder, Encoder, NetworkOutputs, Student
from uavseg.errors import UserError, format_user_error, truncate_message

# The student sets these arguments of an smp model, or omits the layers that they configure.
RESERVED_ARGUMENTS = frozenset(
    {"encoder_name", "encoder_weights", "in_channels", "classes", "activation", "upsampling", "aux_params"}
)
PROBE_SIZE = (64, 96)
"""The size of the input that checks a new network. It is not square, and no encoder's fixed size."""


class MissingPyramidError(UserError, AttributeError):
    """An encoder has no feature pyramid, and so no ``channels``."""


class SMPEncoder(Encoder):
    """An smp encoder. Its pyramid consists of its last four stages, which are pooled if they are dilated.

    Args:
        model: The smp model whose encoder to use.
        name: The encoder's name.
        create_model: Builds ``model`` again, with further keyword arguments.

    Attributes:
        min_input_size: Smaller inputs are padded to this height and width.
        stage_strides: The stride of each stage that the encoder returns.
        pooling_sizes: The pooling size of each level of the pyramid, by the index of its stage.
        channels: Exists only if there is a pyramid. Otherwise, the levels keep their own strides.
    """

    def __init__(self, model: Any, name: str, create_model: Callable[..., Any]) -> None:
        super().__init__()
        self.backbone = model.encoder
        self.name = name
        self.create_model = create_model
        self.mean, self.std = smp_encoders.get_normalization(name)
        self.returns_prefix_tokens = isinstance(model, DPT)
        # PAN halves the deepest features three times.
        self.min_input_size = 8 * self.backbone.output_stride if isinstance(model, PAN) else 0

        with torch.no_grad():
            stages = self.eval().forward_stages(torch.zeros(1, 3, *PROBE_SIZE))[0]
        probe_width = max(PROBE_SIZE[1], self.min_input_size)
        self.stage_strides = [round(probe_width / stage.shape[3]) for stage in stages]
        levels = [index for index, stride in enumerate(self.stage_strides) if stride >= PYRAMID_STRIDES[0]]
        self.pooling_sizes = dict.fromkeys(levels, 1)
        dilated_strides = [min(stride, max(8, self.backbone.output_stride)) for stride in PYRAMID_STRIDES]
        if [self.stage_strides[index] for index in levels] == dilated_strides:
            self.channels = tuple(stages[index].shape[1] for index in levels)
            for index, stride in zip(levels, PYRAMID_STRIDES, strict=True):
                self.pooling_sizes[index] = stride // self.stage_strides[index]

    def __getattr__(self, name: str) -> Any:
        if name != "channels":
            return super().__getattr__(name)
        strides = [self.stage_strides[index] for index in self.pooling_sizes]
        remedy = "a hierarchical backbone" if self.returns_prefix_tokens else "++student.encoder_depth=5"
        raise MissingPyramidError(
            f"student.backbone={self.name} returns features at strides {strides}, but MEKD needs a feature "
            f"pyramid at strides {list(PYRAMID_STRIDES)}. Use {remedy}, recipe=student_only, "
            "or a distiller such as loss=kd."
        )

    def forward_stages(self, images: Tensor) -> tuple[Any, ...]:
        """Return the arguments of smp's decoder: the features of all stages, and DPT's prefix tokens."""
        if self.min_input_size:
            bottom, right = (torch.sym_max(self.min_input_size - length, 0) for length in images.shape[2:])
            images = F.pad(images, (0, right, 0, bottom))  # type: ignore[arg-type]
        outputs = self.backbone(images)
        return outputs if self.returns_prefix_tokens else (outputs,)

    def remove_padding(self, features: Tensor, stride: int, images: Tensor) -> Tensor:
        """Crop a result of the padded input to the area of the unpadded input.

        Args:
            features: (N, C, h, w).
            stride: The stride of ``features``.
            images: The unpadded input (N, 3, H, W).
        """
        if not self.min_input_size:
            return features
        return features[..., : images.shape[2] // stride, : images.shape[3] // stride]

    def select_pyramid(self, stages: Sequence[Tensor], images: Tensor) -> list[Tensor]:
        """Return the levels of the pyramid.

        Args:
            stages: The features of all stages.
            images: The input that they were computed from, without padding.
        """
        pyramid = []
        for index, pooling_size in self.pooling_sizes.items():
            features = self.remove_padding(stages[index], self.stage_strides[index], images)
            pyramid.append(features if pooling_size == 1 else F.avg_pool2d(features, pooling_size))
        return pyramid

    def forward(self, images: Tensor) -> list[Tensor]:
        """Map images (N, 3, H, W) to the feature pyramid."""
        return self.select_pyramid(self.forward_stages(images)[0], images)

    def load_weights(self, path: Path | None) -> None:
        """Load the encoder's weights from ``path``, or download them if it is None."""
        smp_encoders.load_encoder_weights(self.backbone, self.name, path, self.create_model)


class SMPDecoder(Decoder):
    """The decoder and the head of an smp model, without the final upsampling, which the runtime applies."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        head = model.segmentation_head
        self.body = model.decoder
        self.dropout = nn.Identity()
        self.classifier = head.head if isinstance(model, DPT) else head[0]
        self.width = next(self.classifier.parameters()).shape[1]

    def forward_features(self, pyramid: Sequence[Any]) -> list[Tensor]:
        """Decode the result of :meth:`SMPEncoder.forward_stages`, which has more than the pyramid."""
        return [self.body(*pyramid)]


class SMPStudent(Student):
    """An smp model. Parameters that its logits do not depend on, such as a classifier's, are frozen.

    Args:
        create_model: Builds the smp model.
        backbone: The encoder's name.
    """

    encoder: SMPEncoder

    def __init__(self, create_model: Callable[..., Any], backbone: str) -> None:
        model = create_model()
        super().__init__(SMPEncoder(model, backbone, create_model), SMPDecoder(model))
        with torch.enable_grad():
            logits = self.eval().decoder(self.encoder.forward_stages(torch.zeros(1, 3, *PROBE_SIZE)))
        self.logit_stride = max(PROBE_SIZE[1], self.encoder.min_input_size) // logits.shape[3]
        used_parameters = _find_graph_leaves(logits)
        for parameter in self.parameters():
            parameter.requires_grad_(parameter in used_parameters)
        self.train()

    def forward_with_features(self, images: Tensor) -> NetworkOutputs:
        """Map normalized images (N, 3, H, W) to the pyramid, the decoder's features and the logits."""
        decoder_inputs = self.encoder.forward_stages(images)
        pyramid = self.encoder.select_pyramid(decoder_inputs[0], images)
        (features,) = self.decoder.forward_features(decoder_inputs)
        logits = self.decoder.forward_head([features])
        features = self.encoder.remove_padding(features, self.logit_stride, images)
        return NetworkOutputs(
            pyramid, [features], self.encoder.remove_padding(logits, self.logit_stride, images)
        )

    def forward(self, images: Tensor) -> Tensor:
        """Map normalized images (N, 3, H, W) to logits (N, K, h, w) at the decoder's stride."""
        logits = self.decoder(self.encoder.forward_stages(images))
        return self.encoder.remove_padding(logits, self.logit_stride, images)


def _find_graph_leaves(output: Tensor) -> set[Tensor]:
    """Find the tensors that would receive a gradient from ``output``, without computing one."""
    visited: set[Any] = set()
    pending = [output.grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node not in visited:
            visited.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return {node.variable for node in visited if hasattr(node, "variable")}


def _check_options(model_class: Any, decoder: str, options: dict[str, Any]) -> None:
    """Refuse unknown options. smp would ignore them, or pass them to timm, where some name files to read."""
    known_options = sorted(
        inspect.signature(model_class.__init__).parameters.keys() - RESERVED_ARGUMENTS - {"self", "kwargs"}
    )
    for key, value in options.items():
        if key not in known_options:
            raise UserError(
                f"student.{key}={value} is not an option of student.decoder={decoder}. "
                f"Remove it, or use one of {', '.join(known_options)}."
            )


def build_smp_student(num_classes: int, *, decoder: str, backbone: str, **options: Any) -> SMPStudent:
    """Build a student from an smp architecture and encoder.

    Args:
        num_classes: Number of classes K.
        decoder: The name of the architecture's class, in any case, such as ``deeplabv3plus``.
        backbone: The encoder's name, such as ``mit_b0`` or ``tu-convnext_tiny``.
        **options: Further arguments of the architecture's class, such as ``decoder_channels``.

    Raises:
        UserError: If a name or an option is unknown, or smp cannot combine the decoder with the encoder.
    """
    model_class = MODEL_ARCHITECTURES_MAPPING.get(decoder.lower())
    if model_class is None:
        raise UserError(
            f"student.decoder={decoder} is not an architecture of segmentation-models-pytorch. "
            f"Use one of {', '.join(MODEL_ARCHITECTURES_MAPPING)}."
        )
    smp_encoders.check_encoder_name(backbone)
    _check_options(model_class, decoder, options)
    arguments = {"encoder_name": backbone, "encoder_weights": None, "classes": num_classes, **options}
    errors = []
    for size_options in smp_encoders.list_size_options(backbone):
        try:
            # The probe records an autograd graph, also if the caller has disabled that.
            with torch.inference_mode(False), warnings.catch_warnings(action="ignore"):
                return SMPStudent(partial(model_class, **arguments, **size_options), backbone)
        except Exception as error:  # smp and timm have no common exception class.
            if format_user_error(error) is not None:
                raise
            errors.append(error)
    # timm raises TypeError for the size options that a model does not have.
    cause = next((error for error in errors if not isinstance(error, TypeError)), errors[0])
    settings = {"decoder": decoder, "backbone": backbone, **options}
    overrides = " ".join(f"student.{key}={value}" for key, value in settings.items())
    raise UserError(
        f"segmentation-models-pytorch cannot run {overrides} on a {PROBE_SIZE[0]}×{PROBE_SIZE[1]} image "
        f"({type(cause).__name__}: {truncate_message(cause)}). Choose another decoder, backbone or option."
    ) from cause
