"""Cross-validation: the train and val splits are pooled, and divided into folds by group."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from uavseg.data.clips import Clip, ClipSamples
from uavseg.data.image_set import ImageSet
from uavseg.data.index import DataIndex, Sample
from uavseg.data.layouts.base import Layout
from uavseg.errors import UserError
from uavseg.utils.seed import derive_seed

_POOLED_SPLITS = ("train", "val")


def select_fold(
    index: DataIndex, layout: Layout, *, fold_count: int, fold: int, cache_dir: Path
) -> DataIndex:
    """Make one fold the val split, and the others the train split. The folds depend on the data alone.

    Args:
        index: The data set. Its test split is unchanged.
        layout: The layout that built ``index``, which knows the group of each sample.
        fold_count: The number of folds.
        fold: The index of the fold that becomes val.
        cache_dir: The root directory of the cache of perceptual hashes.

    Raises:
        UserError: There is no train split, or there are fewer groups than folds.
    """
    index.get_split("train")
    splits = {split: index.splits[split] for split in _POOLED_SPLITS if split in index.splits}
    pool = _pool_samples(splits)
    group_names = [name for samples in splits.values() for name in _list_group_names(samples, layout)]
    group_ids = _number_groups(group_names)
    named_group_count = len(np.unique(group_ids))
    if not isinstance(pool, ClipSamples) and not index.has_videos and named_group_count >= fold_count:
        images = ImageSet.from_samples(pool, cache_dir)
        group_ids = _merge_near_identical_groups(group_ids, images, fold_count)
    group_count = len(np.unique(group_ids))

    grouping = _describe_grouping(group_names, layout.group_kind, merge_count=named_group_count - group_count)
    if group_count < fold_count:
        advice = f"Set dataset.folds to at most {group_count}" if group_count > 1 else "Remove dataset.folds"
        raise UserError(
            f"dataset.folds={fold_count} needs {fold_count} groups, but the {len(pool):,} train and val "
            f"images of {index.root} form {group_count} {grouping}. {advice}, or add other recordings."
        )

    is_val = _assign_folds(group_ids, fold_count) == fold
    fold_splits = {"train": _select_samples(pool, ~is_val), "val": _select_samples(pool, is_val)}
    note = (
        f"Fold {fold} of {fold_count}, counted from 0: the {len(pool):,} train and val images form "
        f"{group_count:,} groups {grouping}. Val has {len(np.unique(group_ids[is_val])):,} of them, with "
        f"{len(fold_splits['val']):,} images, and train has the other {len(fold_splits['train']):,} images."
    )
    new_splits = fold_splits | {split: index.splits[split] for split in index.splits if split not in splits}
    overlaps = layout.describe_overlaps(index.root, new_splits)
    if not overlaps and None in group_names and not layout.has_independent_images:
        overlaps = ["The folds were split by image, so they may share scenes."]
    return replace(index, splits=new_splits, notes=[*index.notes, note], is_partial=True, overlaps=overlaps)


def _pool_samples(splits: dict[str, Sequence[Sample]]) -> Sequence[Sample]:
    """Concatenate the splits, without building the samples of clips."""
    train_samples = splits["train"]
    if not isinstance(train_samples, ClipSamples):
        return _concatenate_with_unique_names(splits)
    clips = {split: samples.clips for split, samples in splits.items() if isinstance(samples, ClipSamples)}
    return ClipSamples(_concatenate_with_unique_names(clips), train_samples.box_file)


def _concatenate_with_unique_names[Item: (Sample, Clip)](splits: Mapping[str, Sequence[Item]]) -> list[Item]:
    """If a name occurs in two splits, every name gets its original split as a prefix."""
    items = [item for split_items in splits.values() for item in split_items]
    if len({item.name for item in items}) == len(items):
        return items
    return [
        replace(item, name=f"{split}/{item.name}".rstrip("/"))
        for split, split_items in splits.items()
        for item in split_items
    ]


def _list_group_names(samples: Sequence[Sample], layout: Layout) -> list[str | None]:
    """Return the group of each sample. The first frame of a clip stands for all of its frames."""
    if not isinstance(samples, ClipSamples):
        return [layout.get_group(sample) for sample in samples]
    names: list[str | None] = []
    for clip in samples.clips:
        names += [layout.get_group(clip.get_sample(0))] * len(clip.image_names)
    return names


def _number_groups(group_names: list[str | None]) -> np.ndarray:
    """Return for each sample the index of its group's first sample. A sample without a group is its own."""
    first_indices: dict[str, int] = {}
    return np.array(
        [
            sample_index if name is None else first_indices.setdefault(name, sample_index)
            for sample_index, name in enumerate(group_names)
        ]
    )


def _assign_folds(group_ids: np.ndarray, fold_count: int) -> np.ndarray:
    """Return the fold of each sample. Each group, from the largest down, joins the smallest fold."""
    distinct_ids, group_indices, sizes = np.unique(group_ids, return_inverse=True, return_counts=True)
    tie_breakers = [derive_seed("fold", group_id) for group_id in distinct_ids.tolist()]
    fold_sizes = np.zeros(fold_count, int)
    group_folds = np.empty(len(distinct_ids), int)
    for group_index in np.lexsort((np.array(tie_breakers), -sizes)):
        fold = fold_sizes.argmin()
        group_folds[group_index] = fold
        fold_sizes[fold] += sizes[group_index]
    return group_folds[group_indices]


def _merge_near_identical_groups(group_ids: np.ndarray, images: ImageSet, fold_count: int) -> np.ndarray:
    """Merge groups until no fold has a match in the others, or until too few groups are left.

    The search is that of the overlap check, so every fold passes that check, and from the cache.
    """
    group_ids = group_ids.copy()
    has_matches = True
    while has_matches and len(np.unique(group_ids)) >= fold_count:
        has_matches = False
        sample_folds = _assign_folds(group_ids, fold_count)
        for fold in range(fold_count):
            val_indices = np.flatnonzero(sample_folds == fold)
            train_indices = np.flatnonzero(sample_folds != fold)
            train_images = _select_images(images, train_indices)
            for match in _select_images(images, val_indices).find_matches(train_images):
                matched_ids = group_ids[
                    [val_indices[match.image_index], train_indices[match.reference_index]]
                ]
                group_ids[group_ids == matched_ids.max()] = matched_ids.min()
                has_matches = True
    return group_ids


def _select_images(images: ImageSet, indices: np.ndarray) -> ImageSet:
    """Return a part of a set that has one digest group for each file."""
    paths = [images.get_path(index) for index in indices]
    return ImageSet(paths.__getitem__, [images.digests[index] for index in indices], images.cache_dir)


def _select_samples(pool: Sequence[Sample], is_selected: np.ndarray) -> Sequence[Sample]:
    if not isinstance(pool, ClipSamples):
        return list(compress(pool, is_selected))
    clip_masks = np.split(is_selected, np.cumsum([len(clip.image_names) for clip in pool.clips])[:-1])
    clips = [
        clip.select_frames(mask) for clip, mask in zip(pool.clips, clip_masks, strict=True) if mask.any()
    ]
    return ClipSamples(clips, pool.box_file)


def _describe_grouping(group_names: list[str | None], group_kind: str, *, merge_count: int) -> str:
    """Return a phrase such as "by sequence"."""
    kinds = [group_kind] if any(group_names) else []
    if None in group_names:
        kinds.append("image")
    merged = ", with near-identical images in one group" if merge_count else ""
    return f"by {' and by '.join(kinds)}{merged}"
