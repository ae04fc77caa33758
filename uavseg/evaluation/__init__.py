"""Running a model over labeled data and scoring its predictions."""

from typing import TYPE_CHECKING

from uavseg.utils.imports import create_lazy_getter

if TYPE_CHECKING:
    from uavseg.evaluation.scoring import score_split
    from uavseg.evaluation.sequences import score_sequences

__all__ = ["score_sequences", "score_split"]
__getattr__ = create_lazy_getter(__file__)
