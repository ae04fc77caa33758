"""The check in half precision, where rounding alone changes a deep network's gradients completely."""

import torch
from torch import nn

from mekd.layers import build_conv_bn_relu
from tests.uavseg.training.compilation.helpers import build_stage_task, load_batch
from uavseg.training.compilation.check import StepCheck, StepSample
from uavseg.training.compilation.state import copy_to_host


def build_deep_network(num_classes):
    blocks = [build_conv_bn_relu(16, 16) for _ in range(12)]
    return nn.Sequential(nn.Conv2d(3, 16, 4, stride=4), *blocks, nn.Conv2d(16, num_classes, 1))


def test_step_check_accepts_rounding_and_rejects_missing_gradient(make_minimal_run):
    student = ("student=custom", f"student._target_={__name__}.build_deep_network")
    task = build_stage_task(make_minimal_run("recipe=student_only", student=student))
    sample = StepSample(load_batch(task), copy_to_host(dict(task.named_parameters())))

    def compute_in_float32(batch):
        with torch.autocast("cpu", enabled=False):
            return task.compute_loss(batch)

    with torch.autocast("cpu", torch.bfloat16):
        check = StepCheck(task, [sample, sample])
        assert check.find_difference(compute_in_float32) is None
        task.student[1][0].weight.register_hook(torch.zeros_like)
        assert "the gradient of student.1.0.weight differs" in check.find_difference(task.compute_loss)
        del check.references[1]  # The sample with raised biases is the one that detects it.
        assert check.find_difference(task.compute_loss) is None
