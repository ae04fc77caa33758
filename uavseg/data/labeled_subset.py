"""The subset of the training labels that ``dataset.labeled_share`` selects."""

from dataclasses import replace

from uavseg.data.clips import ClipSamples
from uavseg.data.index import DataIndex
from uavseg.errors import UserError
from uavseg.utils.arrays import sample_evenly


def select_labeled_subset(index: DataIndex, fraction: float) -> DataIndex:
    """Reduce the train split to evenly spaced samples. The selection depends on no seed.

    Args:
        index: The whole data set.
        fraction: The fraction of the train split to select, in (0, 1]. At least one sample is selected.

    Raises:
        UserError: ``fraction`` is below 1 for a data set of clips.
    """
    if fraction == 1:
        return index
    samples = index.get_split("train")
    if isinstance(samples, ClipSamples):
        raise UserError(
            f"dataset.labeled_share={fraction} is for scene data sets, but {index.root} contains clips of "
            "drones. Remove that setting."
        )
    selected_count = max(1, round(fraction * len(samples)))
    selected = [samples[sample_index] for sample_index in sample_evenly(len(samples), selected_count)]
    note = f"Using the labels of {len(selected):,} of the {len(samples):,} train images."
    return replace(
        index, splits=index.splits | {"train": selected}, notes=[*index.notes, note], is_partial=True
    )
