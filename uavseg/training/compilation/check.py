"""Comparing compiled steps with eager steps from the same state.

A compiled step rounds differently, and how much that changes a gradient depends on the network. So the
tolerance is measured: it is a multiple of the change that perturbing the weights by their rounding error
causes in the eager step.

In half precision, that change exceeds the gradient itself in a deep, untrained network with BatchNorm and
ReLU, so any gradient would pass. Every second sample therefore runs with raised BatchNorm biases, with which
few ReLU inputs are near 0, and rounding has little effect.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from uavseg.training.compilation.state import copy_to_host, list_buffers, load_in_place
from uavseg.training.task import Batch, StepOutput, Task
from uavseg.utils.device import get_compute_dtype

NOISE_FACTOR = 3
FLOAT32_TOLERANCE = 0.01
HALF_PRECISION_TOLERANCE = 0.05
# The relative error of a float32 step: sums in another order on a CPU, and TensorFloat-32 on a GPU.
CPU_FLOAT32_EPSILON = 2**-18
GPU_FLOAT32_EPSILON = 2**-10
# Of the largest tensor. Some are 0 except for rounding, such as the gradient of a bias before BatchNorm.
NEGLIGIBLE_FRACTION = 1e-6
# Keeps float16 gradients from underflowing, as the trainer's gradient scaler does.
LOSS_SCALE = 256
# The noise of a smaller tensor varies too much to be estimated from one sample, so those are concatenated.
MIN_COMPARED_SIZE = 64
# In standard deviations of the layer's output.
RAISED_BIAS = 2

type TensorGroups = dict[str, dict[str, Tensor]]


@dataclass(frozen=True)
class StepSample:
    """The inputs of one step.

    Attributes:
        batch: A prepared batch on the task's device.
        parameters: The task's parameters, on the host.
    """

    batch: Batch
    parameters: dict[str, Tensor]


@dataclass(frozen=True)
class _Trial:
    sample: StepSample
    step: int
    buffers: dict[str, Tensor]


class StepCheck:
    """Runs samples eagerly, and later compiled. It leaves the task and the random generators unchanged.

    All eager passes come first, so that their memory is free before a CUDA graph reserves its own. The
    samples run as steps that span the stage, each with the buffers that the one before it left. So they also
    exercise the terms that start later.

    Args:
        task: The task. Autocast must be set as for a step.
        samples: At least two.
    """

    def __init__(self, task: Task, samples: Sequence[StepSample]) -> None:
        self.task = task
        self.parameters = dict(task.named_parameters())
        self.buffers = list_buffers(task)
        dtype = get_compute_dtype(task.device)
        self.epsilon = torch.finfo(dtype).eps
        self.tolerance = HALF_PRECISION_TOLERANCE
        if dtype == torch.float32:
            self.epsilon = CPU_FLOAT32_EPSILON if task.device.type == "cpu" else GPU_FLOAT32_EPSILON
            self.tolerance = FLOAT32_TOLERANCE

        self.references: list[tuple[_Trial, TensorGroups, dict[str, float]]] = []
        steps = torch.linspace(task.step, task.last_step - 1, len(samples)).long().tolist()
        buffers = copy_to_host(self.buffers)
        with self._preserve_state():
            for index, (sample, step) in enumerate(zip(samples, steps, strict=True)):
                if index % 2:
                    sample = replace(sample, parameters=_raise_batch_norm_biases(task, sample.parameters))
                trial = _Trial(sample, step, buffers)
                perturbed = self._run_trial(task.compute_loss, trial, self.epsilon)
                expected = self._run_trial(task.compute_loss, trial)
                buffers = copy_to_host(self.buffers)
                self.references.append((trial, expected, self._compute_limits(expected, perturbed)))

    def find_difference(self, step_function: Callable[[Batch], StepOutput]) -> str | None:
        """Run all samples, as other ranks do, and describe the first result that is outside the tolerance."""
        differences: list[str] = []
        with self._preserve_state():
            for trial, expected, limits in self.references:
                differences += _describe_differences(self._run_trial(step_function, trial), expected, limits)
        return differences[0] if differences else None

    def _run_trial(
        self, step_function: Callable[[Batch], StepOutput], trial: _Trial, perturbation: float = 0.0
    ) -> TensorGroups:
        """Return the logged values, the gradients and the updates of the buffers, on the host."""
        task = self.task
        parameters = trial.sample.parameters
        if perturbation:
            parameters = _perturb_tensors(parameters, perturbation)
        load_in_place(self.parameters, parameters)
        load_in_place(self.buffers, trial.buffers)
        torch.clear_autocast_cache()
        task.step = trial.step
        task.seed_batch()

        loss, logged = step_function(trial.sample.batch)
        trained = {name: parameter for name, parameter in self.parameters.items() if parameter.requires_grad}
        with torch.autocast(task.device.type, enabled=False):
            gradients = torch.autograd.grad(LOSS_SCALE * loss, list(trained.values()), allow_unused=True)
        return {
            "value": copy_to_host({"loss/total": loss, **logged}),
            "gradient": {
                name: gradient.cpu() / LOSS_SCALE
                for name, gradient in zip(trained, gradients, strict=True)
                if gradient is not None
            },
            "update": {
                name: _subtract_tensors(buffer.cpu(), trial.buffers[name])
                for name, buffer in self.buffers.items()
            },
        }

    def _compute_limits(self, expected: TensorGroups, perturbed: TensorGroups) -> dict[str, float]:
        """Return the largest norm that the error of each compared tensor may have."""
        limits = {}
        for kind, tensors in expected.items():
            references = _pool_tensors(kind, tensors)
            samples = _pool_tensors(kind, perturbed[kind])
            norms = {name: tensor.norm().item() for name, tensor in references.items()}
            floor = (self.epsilon if kind == "value" else NEGLIGIBLE_FRACTION) * max(
                norms.values(), default=0
            )
            for name, reference in references.items():
                noise = (samples[name] - reference).norm().item()
                limits[name] = NOISE_FACTOR * noise + self.tolerance * norms[name] + floor
        return limits

    @contextmanager
    def _preserve_state(self) -> Iterator[None]:
        task = self.task
        step = task.step
        tensors = self.parameters | self.buffers
        values = copy_to_host(tensors)
        devices = [] if task.device.type == "cpu" else [task.device]
        try:
            with torch.random.fork_rng(devices, device_type=task.device.type):
                yield
        finally:
            task.step = step
            load_in_place(tensors, values)
            torch.clear_autocast_cache()


def _raise_batch_norm_biases(task: Task, parameters: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return ``parameters`` with new biases. Layers with fixed statistics would not absorb the offset."""
    return parameters | {
        f"{name}.bias": RAISED_BIAS * parameters[f"{name}.weight"].abs()
        for name, layer in task.named_modules()
        if isinstance(layer, _BatchNorm) and layer.training and f"{name}.bias" in parameters
    }


def _perturb_tensors(tensors: Mapping[str, Tensor], relative_size: float) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)
    return {
        name: tensor + tensor * relative_size * (torch.rand(tensor.shape, generator=generator) - 0.5)
        for name, tensor in tensors.items()
    }


def _subtract_tensors(after: Tensor, before: Tensor) -> Tensor:
    """Return the update in float32. It is 0 at a constant that is not finite, as in an attention mask."""
    return (after.float() - before.float()).where(after != before, 0)


def _pool_tensors(kind: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return flat float32 tensors by description. Small gradients become one, and so do small updates."""
    pooled = {}
    small_tensors = []
    for name, tensor in tensors.items():
        if kind == "value" or tensor.numel() >= MIN_COMPARED_SIZE:
            pooled[f"the {kind} of {name}"] = tensor.float().flatten()
        else:
            small_tensors.append(tensor.float().flatten())
    if small_tensors:
        pooled[f"the {kind} of the small tensors"] = torch.cat(small_tensors)
    return pooled


def _describe_differences(
    actual: TensorGroups, expected: TensorGroups, limits: dict[str, float]
) -> Iterator[str]:
    for kind, tensors in expected.items():
        if unmatched_names := sorted(actual[kind].keys() ^ tensors.keys()):
            yield f"only one of them has a {kind} for {unmatched_names[0]}"
            continue
        results = _pool_tensors(kind, {name: actual[kind][name] for name in tensors})
        for name, reference in _pool_tensors(kind, tensors).items():
            error = (results[name] - reference).norm().item()
            if not error <= limits[name]:  # NaN is a difference too.
                yield f"{name} differs by {error:.3g}, and rounding explains {limits[name]:.3g}"
