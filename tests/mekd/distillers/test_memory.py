"""The tensor memory of one step at the paper's batch and crop size, on the meta device. ``-s`` prints it."""

import weakref
from importlib.resources import files

import pytest
import torch
import yaml
from hydra.utils import get_class
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from mekd.baselines.dcswin import dcswin
from mekd.distillers.base import DistillationInputs, FeatureDimensions
from mekd.distillers.relations import GPU_CHUNK_SIZE
from mekd.losses import compute_segmentation_losses
from mekd.students.base import forward_with_features
from mekd.students.stdc import stdc_fpn
from mekd.targets import Targets


class MemoryTracker(TorchDispatchMode):
    """Tracks the size of each storage that is allocated in its context, until the storage is freed."""

    def __init__(self):
        super().__init__()
        self.live_bytes = {}
        self.peak_bytes = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        for storage in (leaf.untyped_storage() for leaf in tree_leaves(result) if torch.is_tensor(leaf)):
            if id(storage) not in self.live_bytes:
                self.live_bytes[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.live_bytes.pop, id(storage))
        self.peak_bytes = max(self.peak_bytes, sum(self.live_bytes.values()))
        return result


def count_parameter_bytes(network):
    return sum(parameter.nbytes for parameter in network.parameters())


def test_memory_tracker_counts_saved_tensors():
    weights = torch.empty(1000, device="meta", requires_grad=True)
    with MemoryTracker() as tracker:
        output = weights.sin().sin().add(1).add(1)
    assert sum(tracker.live_bytes.values()) == 2 * output.nbytes
    assert tracker.peak_bytes == 3 * output.nbytes


@pytest.fixture(scope="module")
def supervised_step():
    """The float32 outputs of STDC2-FPN and DC-Swin for one batch, and the peak bytes with the weights."""
    with torch.device("meta"):
        student = stdc_fpn(8, depths=[4, 5, 3])
        teacher = dcswin(8).eval().requires_grad_(False)
    with MemoryTracker() as tracker:
        # Each student parameter also has a gradient and two Adam moments.
        tracker.live_bytes["weights"] = 4 * count_parameter_bytes(student) + count_parameter_bytes(teacher)
        images = torch.empty(16, 3, 512, 512, device="meta")
        targets = Targets(images.new_empty(16, 512, 512, dtype=torch.uint8), images.new_empty(8))
        teacher_outputs = forward_with_features(teacher, images)
        student_outputs = forward_with_features(student, images)
        loss = sum(compute_segmentation_losses(student_outputs.logits, targets))
        loss.backward(retain_graph=True)
    print(f"\nWithout a distiller's terms: {tracker.peak_bytes / 1e9:.1f} GB")
    return student_outputs, teacher_outputs, targets, tracker.peak_bytes


@pytest.mark.parametrize("name", ["kd", "cwd", "cirkd", "bpkd", "brd"])
def test_distiller_step_fits_24_gigabytes(name, supervised_step):
    """Check an upper bound: the sum of the distiller's peak and the networks' peak."""
    student_outputs, teacher_outputs, targets, network_bytes = supervised_step
    settings = yaml.safe_load((files("uavseg.conf") / f"loss/{name}.yaml").read_bytes())["distiller"]
    with MemoryTracker() as tracker:
        with torch.device("meta"):
            distiller = get_class(settings.pop("_target_"))(FeatureDimensions(8, 256, 96), **settings)
        detached_outputs = tree_map(lambda tensor: tensor.detach().requires_grad_(), student_outputs)
        losses = distiller(DistillationInputs(detached_outputs, teacher_outputs, targets))
        sum(loss for loss, _ in losses.values()).backward()
    chunk_bytes = 6 * 4 * GPU_CHUNK_SIZE  # The float32 temporaries inside the relation loss's operator.
    total_bytes = network_bytes + tracker.peak_bytes + chunk_bytes
    print(f"{name}: at most {total_bytes / 1e9:.1f} GB")
    assert total_bytes < 24e9
