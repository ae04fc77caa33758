"""The data set of a run, indexed and fingerprinted once for each process."""

import json
import logging
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from uavseg.config.parsing import parse_settings
from uavseg.config.schemas import DatasetSettings
from uavseg.data.fingerprint import compute_fingerprint
from uavseg.data.geo.options import apply_stored_options
from uavseg.data.index import DataIndex
from uavseg.data.layouts import build_dataset_index

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class FingerprintedIndex:
    """A data set's index and the hash of its content, shared by all runs of one command."""

    index: DataIndex
    fingerprint: str

    @staticmethod
    def open(values: dict[str, Any]) -> FingerprintedIndex:
        """Index the data set that the ``dataset`` and ``cache_dir`` of a run's plain values name."""
        # Unlabeled files are not part of the index, so a run shares it with a teacher that has none.
        dataset_values = {
            key: value for key, value in values["dataset"].items() if key not in ("unlabeled", "title")
        }
        return _open_index(json.dumps(dataset_values), values["cache_dir"])


def index_dataset(
    dataset_values: Any, cache_dir: Path | None = None, options: dict[str, Any] | None = None
) -> DataIndex:
    """Index a data set, and log its notes.

    Args:
        dataset_values: The ``dataset`` group, as plain values or as a node of a composed configuration.
        cache_dir: The root directory of the cache, which folds need. A node has it in its configuration.
        options: The ``dataset_options`` of a model, which replace those of ``dataset_values``.
    """
    if isinstance(dataset_values, DictConfig):
        cache_dir = cache_dir or Path(OmegaConf.select(dataset_values, "..cache_dir"))
        dataset_values = OmegaConf.to_container(dataset_values, resolve=True)
    if options:
        dataset_values = apply_stored_options(dataset_values, options)
    index = build_dataset_index(parse_settings(DatasetSettings, dataset_values, "dataset"), cache_dir)
    for note in index.notes:
        logger.info(note)
    return index


@cache
def _open_index(dataset_json: str, cache_dir: str) -> FingerprintedIndex:
    index = index_dataset(json.loads(dataset_json), Path(cache_dir))
    return FingerprintedIndex(index, compute_fingerprint(index, Path(cache_dir)))
