"""One run, from its configuration to its results."""

from typing import TYPE_CHECKING

from uavseg.utils.imports import create_lazy_getter

if TYPE_CHECKING:
    from uavseg.training.datamodule import TaskDataModule
    from uavseg.training.extra_terms import LossInputs
    from uavseg.training.fit import create_task
    from uavseg.training.task import Batch, Task
    from uavseg.training.terms import NetworkOutput, Terms

__all__ = ["Batch", "LossInputs", "NetworkOutput", "Task", "TaskDataModule", "Terms", "create_task"]
__getattr__ = create_lazy_getter(__file__)
