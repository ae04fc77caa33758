"""The fixed val split of a data set that declares none."""

from collections.abc import Callable

from uavseg.data.index import Sample
from uavseg.utils.seed import derive_seed

_VAL_FRACTION = 0.2


def split_randomly(
    samples: list[Sample],
    notes: list[str],
    cause: str,
    get_source_name: Callable[[Sample], str] = lambda sample: sample.name,
) -> dict[str, list[Sample]]:
    """Hold out ``_VAL_FRACTION`` with a fixed seed.

    If there are several subdirectories, whole ones are held out, because each tends to show one location.

    Args:
        samples: The samples to divide into train and val.
        notes: A list to which a description of the split is appended.
        cause: A clause that says why the data is split.
        get_source_name: Returns a name that the copies of one image share, so that they stay together.
    """
    if not samples:
        return {}
    groups = [sample.name.rpartition("/")[0] for sample in samples]
    has_several_directories = len(set(groups)) > 1
    if not has_several_directories:
        groups = [get_source_name(sample) for sample in samples]
    shuffled_groups = sorted(set(groups), key=lambda group: derive_seed("split", group))
    val_groups = set(shuffled_groups[: max(1, round(_VAL_FRACTION * len(shuffled_groups)))])
    splits: dict[str, list[Sample]] = {"train": [], "val": []}
    for sample, group in zip(samples, groups, strict=True):
        splits["val" if group in val_groups else "train"].append(sample)

    if has_several_directories:
        method = f"by subdirectory (val: {', '.join(sorted(group or '.' for group in val_groups))})"
    else:
        method = "by image, which inflates scores if images overlap"
    notes.append(
        f"{cause}, so the data was split with a fixed seed, {method}: "
        f"{len(splits['train'])} train images and {len(splits['val'])} val images."
    )
    return splits
