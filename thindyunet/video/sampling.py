"""Drawing excerpts so that neither the sensor nor the length of a video predicts a class."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from thindyunet.video.excerpts import Excerpt, ExcerptGroup


class ExcerptSampler:
    """For a given class, draws a modality, then a video, then an excerpt, each uniformly.

    Args:
        groups: The excerpts of each video.
        class_names: The object classes. Their ids start at 1, and 0 is the background.

    Attributes:
        class_ids: The ids that have at least one excerpt, in ascending order.
    """

    def __init__(self, groups: Sequence[ExcerptGroup], class_names: Sequence[str]) -> None:
        ids_by_name = {name: class_id for class_id, name in enumerate([None, *class_names])}
        tree: dict[int, dict[str | None, list[tuple[ExcerptGroup, list[int]]]]] = defaultdict(dict)
        for group in groups:
            indices_by_class = defaultdict(list)
            for index, record in enumerate(group.records):
                indices_by_class[ids_by_name[record["class"]]].append(index)
            for class_id, indices in indices_by_class.items():
                tree[class_id].setdefault(group.modality, []).append((group, indices))
        self._tree = {class_id: list(modalities.values()) for class_id, modalities in tree.items()}
        self.class_ids = sorted(tree)

    def sample_excerpt(self, class_id: int, generator: np.random.Generator) -> Excerpt:
        """Draw an excerpt of one of ``class_ids``."""
        group, indices = _choose_item(_choose_item(self._tree[class_id], generator), generator)
        return group.read_excerpt(_choose_item(indices, generator))

    def sample_class_id(self, background_probability: float, generator: np.random.Generator) -> int:
        """Draw one of ``class_ids``. The drone has twice the weight of each other object class."""
        object_ids = [class_id for class_id in (1, *self.class_ids) if class_id and class_id in self._tree]
        if not object_ids or (0 in self._tree and generator.random() < background_probability):
            return 0
        return _choose_item(object_ids, generator)


def _choose_item[Item](items: Sequence[Item], generator: np.random.Generator) -> Item:
    return items[int(generator.random() * len(items))]
