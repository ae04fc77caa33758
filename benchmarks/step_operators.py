"""Counting the operators of a training step, and the kernels that Inductor fuses them into."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch._inductor import config as inductor_config
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.scheduler import NopKernelSchedulerNode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from uavseg.training.datamodule import build_train_loader
from uavseg.training.task import Task


class _OperatorCounter(TorchDispatchMode):
    """Counts the operators that compute: those that are neither views nor allocations."""

    def __init__(self) -> None:
        super().__init__()
        self.count = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        outputs = operator(*args, **(kwargs or {}))
        is_free = operator.is_view or any(part in operator.name() for part in ("empty", "_unsafe_view"))
        self.count += not is_free and any(map(torch.is_tensor, tree_leaves(outputs)))
        return outputs


class _FusionFinishedError(Exception):
    """Stops Inductor before it generates code, which takes minutes on a CPU."""


def count_operators(task: Task) -> tuple[int, int]:
    """Return the eager operators and the compiled kernels of one forward and backward pass in bfloat16.

    The kernels are those of Inductor's schedule for Triton, so a CPU counts them as a GPU fuses them.
    """
    (batch,) = build_train_loader(task, range(1))
    batch = task.prepare_batch(batch)

    def run_step(compute_loss: Callable[..., Any]) -> None:
        task.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss, _ = compute_loss(batch)
        loss.backward()

    with _OperatorCounter() as counter:
        run_step(task.compute_loss)

    kernel_counts: list[int] = []
    backend = partial(compile_fx, inner_compile=partial(_count_kernels, kernel_counts))
    task.scalar_tensors = {name: torch.tensor(value) for name, value in task.compute_step_scalars().items()}
    torch.compiler.reset()
    with (
        inductor_config.patch(fallback_random=True, fx_graph_cache=False, cpu_backend="triton"),
        torch._functorch.config.patch(enable_autograd_cache=False, backward_pass_autocast="off"),
    ):
        run_step(torch.compile(task.compute_loss, fullgraph=True, dynamic=False, backend=backend))
    assert len(kernel_counts) == 2, "Inductor did not schedule the forward and the backward graph."
    return counter.count, sum(kernel_counts)


def _count_kernels(counts: list[int], graph: Any, inputs: Sequence[Any], **options: Any) -> Any:
    """Append the size of a graph's fused schedule to ``counts``, and return a function that fills outputs."""
    values = [node.meta.get("val") if node else None for node in graph.graph.output_node().args[0]]

    def record_schedule(nodes: list[Any]) -> list[Any]:
        # Each result of an operator with several has a node of its own, which launches nothing.
        counts.append(
            sum(
                not isinstance(node, NopKernelSchedulerNode) and type(node.node).__name__ != "MultiOutput"
                for node in nodes
            )
        )
        raise _FusionFinishedError

    previous_count = len(counts)
    try:
        with inductor_config.patch(_post_fusion_custom_pass=record_schedule):
            compile_fx_inner(graph, inputs, **options)
    except Exception:  # Inductor wraps the error.
        if len(counts) == previous_count:
            raise
    return make_boxed_func(
        lambda *_: [
            None if value is None else torch.zeros(value.shape, dtype=value.dtype) for value in values
        ]
    )
