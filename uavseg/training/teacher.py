"""The frozen model that a distiller learns from."""

from pathlib import Path

from torch import nn

from uavseg.config import Config
from uavseg.errors import UserError
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.serialization import read_model
from uavseg.structures import Classes
from uavseg.training.student import build_student


def load_teacher(config: Config, classes: Classes) -> tuple[nn.Module, ModelInfo]:
    """Return the teacher in evaluation mode and without gradients, and its metadata.

    Args:
        config: Names the teacher's model file. An ``untrained_teacher`` gets random weights instead.
        classes: The data set's classes, which must be the teacher's.
    """
    if config.teacher is None:
        raise UserError(
            f"loss={config.loss.name} needs a teacher. Add teacher=MODEL, or have one trained first "
            "with \"teacher=['student=dcswin','recipe=student_only']\"."
        )
    if config.untrained_teacher is None:
        network, info = read_model(Path(config.teacher), config.trusted_code)
        check_teacher_classes(f"teacher={config.teacher}", info.classes, classes)
    else:
        network, info = build_student(config.untrained_teacher, classes)
    return network.eval().requires_grad_(False), info


def check_teacher_classes(teacher_name: str, teacher_classes: Classes, classes: Classes) -> None:
    """Refuse a teacher whose classes are not the data set's.

    Args:
        teacher_name: How the error message names the teacher.
        teacher_classes: The classes that it predicts.
        classes: The data set's classes.
    """
    if teacher_classes.names != classes.names:
        raise UserError(
            f"{teacher_name} knows the classes {', '.join(teacher_classes.names)}, but the data set "
            f"has {', '.join(classes.names)}. Choose a teacher that was trained on these classes."
        )
