"""Every recipe's step is one graph, which agrees with the eager step and stays on its device."""

import os

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.uavseg.training.compilation.helpers import (
    MINIMAL_STUDENT,
    assert_steps_agree,
    build_stage_task,
    load_batch,
    use_backend,
)
from uavseg.runtime.serialization import save_model
from uavseg.training.student import build_student

# The default only traces. aot_eager_decomp_partition also builds the backward graph, in 3 times as long.
BACKEND = os.environ.get("UAVSEG_TEST_BACKEND", "eager")
# Four steps of each stage cross every switch. The momenta are low, so that a stale buffer shows.
MEKD = (
    *("budget.steps=8", "schedule.warmup=0.5", "schedule.prototype_start=0.25"),
    *("schedule.distill.ramp=0.25", "schedule.distill.uncertainty_delay=0.25"),
    *("loss.experts.prototype_momentum=0.5", "loss.distill.threshold_momentum=0.5"),
    *("expert.members.transformer.depth=1", "expert.members.mamba.depth=1"),
)
SMALL_QUEUES = ("loss.distiller.pixel_queue=40", "loss.distiller.region_queue=4")
CASES = {
    "warmup": MEKD,
    "distillation": (*MEKD, "+loss.terms.affinity._target_=examples.affinity.AffinityLoss"),
    "student_only": ("recipe=student_only",),
    **{name: (f"loss={name}", "teacher") for name in ("kd", "cwd", "bpkd", "brd")},
    "cirkd": ("loss=cirkd", "teacher", *SMALL_QUEUES),
    "thindyunet": ("recipe=thindyunet", "student.width=8", "student.depth=1"),
    "realtime": ("recipe=realtime", "student.width=8"),
    "video": ("recipe=video", "student.width=8"),
    "frozen": ("student=dinov2", "student.layers=[1]", "student.width=8"),
    "foundation": ("recipe=foundation", "teacher"),
    "finetune": ("recipe=finetune", "teacher", "dataset.labeled_share=0.5"),
}


@pytest.fixture(params=CASES)
def task(request, make_minimal_run, tmp_path):
    overrides = ["budget.steps=3", *CASES[request.param]]
    if "teacher" in overrides:
        run = make_minimal_run()
        teacher_file = tmp_path / "teacher.safetensors"
        save_model(teacher_file, *build_student(run.config, run.dataset.index.classes))
        overrides[overrides.index("teacher")] = f"teacher={teacher_file}"
    has_student = any(override.startswith("student") for override in overrides)
    run = make_minimal_run(*overrides, student=() if has_student else MINIMAL_STUDENT)
    return build_stage_task(run.warmup if request.param == "warmup" else run)


def test_step_is_one_graph_and_matches_eager(task, monkeypatch):
    graphs = use_backend(monkeypatch, BACKEND)
    assert_steps_agree(task)
    assert len(graphs) == 1 and not graphs[0].graph.find_nodes(op="call_method", target="item")


class HostTransferRecorder(TorchDispatchMode):
    """Records the operators that read a value, or that have a tensor on the host."""

    def __init__(self):
        super().__init__()
        self.operators = []
        self.device_operator_count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        outputs = operator(*args, **(kwargs or {}))
        devices = {leaf.device.type for leaf in tree_leaves((args, kwargs, outputs)) if torch.is_tensor(leaf)}
        is_read = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags)
        if "cpu" in devices or (is_read and operator is not torch.ops.aten.index.Tensor):
            self.operators.append(operator)
        self.device_operator_count += 1
        return outputs


def test_step_uploads_only_its_batch_and_reads_nothing(task, monkeypatch):
    """A fake tensor has no values, so reading one raises. A backward pass would need a driver."""
    task.step = task.last_step - 1
    batch = load_batch(task)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)

    def move_to_device(tensor):
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda:0")

    networks = [task, task.teacher.network] if hasattr(task, "teacher") else [task]
    with FakeTensorMode(), torch.no_grad():
        for module in (module for network in networks for module in network.modules()):
            for tensors in (module._parameters, module._buffers):
                tensors.update(
                    {name: move_to_device(value) for name, value in tensors.items() if value is not None}
                )
        task._device = torch.device("cuda:0")
        batch = {name: move_to_device(tensor) for name, tensor in batch.items()}
        task.scalar_tensors = {name: move_to_device(torch.empty(())) for name in task.compute_step_scalars()}
        with HostTransferRecorder() as recorder:
            loss, _ = task.compute_loss(batch)
    assert loss.is_cuda and recorder.device_operator_count > 20
    assert recorder.operators == []
