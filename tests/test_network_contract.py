"""The contract of every network in the ``student`` group. Each is built once, and overfitted to one batch."""

from importlib.metadata import entry_points
from importlib.resources import files

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from mekd.students.base import PYRAMID_STRIDES, Student, forward_with_features
from uavseg.runtime.architectures import ARCHITECTURE_GROUP, build_network
from uavseg.runtime.backends.pytorch import TorchEngine
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.segmenter import Segmenter
from uavseg.runtime.serialization import read_model, save_model
from uavseg.structures import Classes, TaskType

# The outputs of student=video are not class logits of pixels, so tests/thindyunet/video covers it.
STUDENT_NAMES = sorted(
    {file.name.removesuffix(".yaml") for file in (files("uavseg.conf") / "student").iterdir()} - {"video"}
)
STUDENT_OPTIONS = {
    "timm": ["student.backbone=test_convnext"],
    "smp": ["student.backbone=tu-test_resnet", "+student.decoder_pyramid_channels=32"],
    "custom": ["student._target_=examples.network.build_student", "+student.backbone=test_resnet"],
}
CLASSES = Classes(("ground", "thing"), ((0, 0, 0), (255, 255, 255)))
TARGET_ACCURACY = 0.95
MAX_STEPS = 60


class OverfittedModel:
    """A network and its auxiliary heads, trained on one batch to the target accuracy."""

    def __init__(self, info):
        torch.manual_seed(0)
        self.info = info
        self.network = build_network(info).to(memory_format=torch.channels_last)
        self.auxiliary = (
            self.network.decoder.build_auxiliary_heads(2) if isinstance(self.network, Student) else None
        )
        self.optimizer = torch.optim.Adam(self.get_trainable_parameters().values(), 2e-3, fused=True)
        self.accuracies = []
        while len(self.accuracies) < MAX_STEPS and max(self.accuracies, default=0) < TARGET_ACCURACY:
            loss, accuracy = self.compute_loss(*make_batch())
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.accuracies.append(accuracy)

    def get_trainable_parameters(self):
        parts = nn.ModuleDict({"network": self.network, "auxiliary": self.auxiliary})
        return {name: weight for name, weight in parts.named_parameters() if weight.requires_grad}

    def compute_loss(self, images, labels):
        """Return the total loss, and the accuracy of the main output."""
        outputs = forward_with_features(self.network, images)
        heads = [outputs.logits, *(self.auxiliary(outputs.features) if self.auxiliary else [])]
        # One logit is the same as two of which the first is zero.
        heads = [F.interpolate(logits.float(), labels.shape[1:], mode="bilinear") for logits in heads]
        heads = [F.pad(logits, (0, 0, 0, 0, 2 - self.info.channels, 0)) for logits in heads]
        accuracy = (heads[0].argmax(dim=1) == labels).float().mean().item()
        return sum(F.cross_entropy(logits, labels) for logits in heads), accuracy


def make_batch():
    """Return two noise images whose labels, in blocks of 16 pixels, can only be memorized."""
    blocks = torch.tensor([[[0, 1, 1, 0], [1, 1, 0, 0]], [[1, 0, 0, 1], [1, 0, 1, 0]]])
    noise = torch.randn(2, 32, 64, 3, generator=torch.Generator().manual_seed(0))
    return noise.permute(0, 3, 1, 2), blocks.repeat_interleave(16, 1).repeat_interleave(16, 2)


@pytest.fixture(scope="module", params=STUDENT_NAMES)
def model(request, compose_run, tiny_overrides):
    base_overrides = [override for override in tiny_overrides if not override.startswith("student")]
    options = STUDENT_OPTIONS.get(request.param, [])
    student = compose_run(*base_overrides, f"student={request.param}", *options).config.student
    registered = entry_points(group=ARCHITECTURE_GROUP, name=student.architecture)
    is_detector = any(entry_point.module.startswith("thindyunet") for entry_point in registered)
    task = TaskType.DETECTION if is_detector else TaskType.SEGMENTATION
    threshold = 0.5 if is_detector else None
    return OverfittedModel(
        ModelInfo(student.architecture, student.options, CLASSES, "folder", threshold=threshold, task=task)
    )


def test_network_overfits_one_batch(model):
    assert model.accuracies[0] < 0.7 and model.accuracies[-1] >= TARGET_ACCURACY


def test_network_parameters_receive_gradients(model):
    """A bias before a norm has a zero gradient, but every kernel and matrix must have a non-zero one."""
    optimizer_states = {
        name: model.optimizer.state[weight] for name, weight in model.get_trainable_parameters().items()
    }
    assert [name for name, state in optimizer_states.items() if not state] == []
    mean_gradients = {name: state["exp_avg"] for name, state in optimizer_states.items()}
    assert [name for name, mean in mean_gradients.items() if mean.ndim > 1 and not mean.any()] == []


@pytest.mark.parametrize("size", [(32, 32), (96, 32)], ids=str)
def test_network_has_integer_stride(model, size):
    with torch.no_grad():
        outputs = forward_with_features(model.network.eval(), torch.randn(1, 3, *size))
    stride = size[0] // outputs.logits.shape[2]
    assert outputs.logits.shape == (1, model.info.channels, size[0] / stride, size[1] / stride)
    assert outputs.logits.isfinite().all()
    if isinstance(model.network, Student):
        levels = zip(model.network.encoder.channels, PYRAMID_STRIDES, strict=True)
        shapes = [(1, width, size[0] // stride, size[1] // stride) for width, stride in levels]
        assert [features.shape for features in outputs.pyramid] == shapes
        assert outputs.features[0].shape[1] == model.network.decoder.width


def test_network_segments_odd_size(model):
    segmenter = Segmenter(TorchEngine(model.network.eval(), model.info, "cpu", torch.float32), model.info)
    assert segmenter(np.full((37, 75, 3), 99, np.uint8)).shape == (37, 75)


def test_network_supports_mixed_precision(model):
    images, labels = make_batch()
    with torch.no_grad():
        float32_logits = model.network.eval()(images[:1])
        with torch.autocast("cpu", torch.bfloat16):
            assert (model.network(images[:1]) - float32_logits).norm() < 0.1 * float32_logits.norm()
    model.network.train()
    with torch.autocast("cpu", torch.bfloat16):
        loss, _ = model.compute_loss(images[..., :32], labels[..., :32])
    gradients = torch.autograd.grad(loss, list(model.get_trainable_parameters().values()))
    assert all(gradient.sum().isfinite() for gradient in gradients)


def test_network_save_load_round_trip(model, tmp_path):
    file = tmp_path / "model.safetensors"
    images, _ = make_batch()
    save_model(file, model.network, model.info)
    loaded_network, info = read_model(file, trusted_code=[model.info.architecture])
    file.unlink()
    assert info == model.info
    with torch.no_grad():
        expected = model.network.eval()(images[:1])
        assert torch.equal(loaded_network.to(memory_format=torch.channels_last)(images[:1]), expected)
