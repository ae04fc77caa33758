"""The directory structures of data sets. Each has a :class:`Layout` and a YAML file in ``conf/dataset``."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from uavseg.data.index import DataIndex
from uavseg.data.labeled_subset import select_labeled_subset
from uavseg.data.layouts.base import Layout
from uavseg.data.layouts.folds import select_fold
from uavseg.errors import UserError

__all__ = ["Layout", "build_dataset_index"]

if TYPE_CHECKING:
    from uavseg.config.schemas import DatasetSettings


def build_dataset_index(settings: DatasetSettings, cache_dir: Path | None = None) -> DataIndex:
    """Instantiate the configured layout, index its data, and select the fold and the labeled subset.

    Args:
        settings: The ``dataset`` config group.
        cache_dir: The root directory of the cache. Required with ``settings.folds`` and by ``geo``.

    Raises:
        UserError: A setting is invalid, or ``dataset.root`` does not contain the data set.
    """
    from hydra.errors import InstantiationException
    from hydra.utils import instantiate

    try:
        layout: Layout = instantiate(settings.get_layout_config(), _convert_="all")
    except InstantiationException as error:
        raise UserError(f"The dataset settings are invalid: {error.__cause__ or error}") from error
    selects_folds = False
    if isinstance(layout, Layout):  # A user's layout needs no base class.
        layout.configure(settings, cache_dir)
        selects_folds = layout.selects_folds
    index = layout.build_index()
    if settings.folds is not None and settings.fold is not None and not selects_folds:
        if cache_dir is None:
            raise ValueError(f"dataset.folds={settings.folds} requires cache_dir")
        index = select_fold(index, layout, fold_count=settings.folds, fold=settings.fold, cache_dir=cache_dir)
    if settings.allow_overlap:
        index = replace(index, allows_overlap=True)
    return select_labeled_subset(index, settings.labeled_share)
