"""A task's forward pass, loss terms and backward pass as one compiled graph."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import torch
from torch import Tensor

from uavseg.training.task import Batch, StepOutput, Task

CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"

type StepFunction = Callable[[Task, Batch], StepOutput]


def compile_function(function: StepFunction, *, cuda_graphs: bool) -> StepFunction:
    """Wrap a function so that its first call compiles it whole with Inductor.

    Args:
        function: The step.
        cuda_graphs: Whether to record its forward and backward pass as CUDA graphs, and replay them.
    """
    # With fallback_random, dropout draws the same numbers as in an eager step.
    options: dict[str, str | int | bool] = {"fallback_random": True, "triton.cudagraphs": cuda_graphs}
    return torch.compile(function, fullgraph=True, dynamic=False, options=options)  # type: ignore[arg-type]


def use_compiler_cache(directory: Path) -> None:
    """Make Inductor keep its cache in ``directory``, unless the user has chosen another."""
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    # PyTorch itself sets the variable to its default, a temporary directory on each machine.
    if os.environ.get(CACHE_VARIABLE, default_cache_dir()) == default_cache_dir():
        os.environ[CACHE_VARIABLE] = str(directory.absolute())


class StepGraph:
    """The compiled form of ``task.compute_loss``. The first call compiles; a later one that would, raises.

    Args:
        task: The task, on its device.
    """

    def __init__(self, task: Task) -> None:
        self.task = task
        # Under DDP the graph holds collective operations, which are launched without a CUDA graph.
        self.uses_cuda_graphs = task.device.type == "cuda" and task.config.trainer.world_size == 1
        self.function = compile_function(_compute_loss, cuda_graphs=self.uses_cuda_graphs)
        self.scalar_tensors = {
            name: torch.zeros((), device=task.device) for name in task.compute_step_scalars()
        }
        self.is_compiled = False

    def __call__(self, batch: Batch) -> StepOutput:
        """Run the forward pass on a prepared batch. The next call can overwrite the gradients of this one."""
        task = self.task
        for name, value in task.compute_step_scalars().items():
            self.scalar_tensors[name].fill_(value)
        if self.uses_cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()
        task.scalar_tensors = self.scalar_tensors
        try:
            with self._configure_compiler():
                loss, logged = self.function(task, batch)
        finally:
            task.scalar_tensors = {}
        self.is_compiled = True

        # The outputs are copied, because the history keeps them while the next replay reuses their memory.
        inactive_names = {f"loss/{name}" for name in task.list_inactive_terms()}
        names = [name for name in logged if name not in inactive_names]
        values: tuple[Tensor, ...] = torch.stack([logged[name] for name in names]).unbind()
        return loss.clone(), dict(zip(names, values, strict=True))

    def _configure_compiler(self) -> ExitStack:
        stack = ExitStack()
        if self.is_compiled:
            stack.enter_context(torch.compiler.set_stance("fail_on_recompile"))
        else:
            stack.enter_context(torch._dynamo.config.patch(optimize_ddp=False))  # It would split the graph.
            # Lightning runs the backward pass outside autocast.
            stack.enter_context(torch._functorch.config.patch(backward_pass_autocast="off"))
        return stack


def _compute_loss(task: Task, batch: Batch) -> StepOutput:
    return task.compute_loss(batch)
