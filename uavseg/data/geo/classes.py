"""The classes of a data set of maps: from ``classes.csv``, or else from the values in the label files."""

from collections.abc import Mapping

import numpy as np

from uavseg.data.annotations.path_names import get_natural_sort_key
from uavseg.data.class_table import BACKGROUND_COLOR, IGNORED_NAMES, ClassTable, make_display_color
from uavseg.data.geo.block import UNLABELED
from uavseg.errors import UserError
from uavseg.structures import IGNORE_INDEX, Classes, normalize_class_name, sanitize_class_name


def build_classes(
    class_sources: Mapping[str, str], table: ClassTable | None, background: str | None
) -> Classes:
    """Return the classes of the table, or else the sorted class values. A new background class comes first.

    Args:
        class_sources: For each class value of any map, a feature that has it.
        table: The data set's ``classes.csv``, if it has one.
        background: The value of ``dataset.background``.

    Raises:
        UserError: There are fewer than two classes, or ``background`` is a name of ignored pixels.
    """
    if table is not None:
        names = list(table.classes.names)
    else:
        # Of spellings that differ only in case, the one that sorts last is lowercase.
        names_by_key = {normalize_class_name(value): value for value in sorted(class_sources)}
        keys = sorted(names_by_key.keys() - set(IGNORED_NAMES), key=get_natural_sort_key)
        names = [names_by_key[key] for key in keys]
    colors = list(table.classes.colors if table else map(make_display_color, range(len(names))))
    if background is not None:
        key = normalize_class_name(background)
        if key in IGNORED_NAMES:
            raise UserError(f"dataset.background={background} is a name of ignored pixels. Choose another.")
        if key not in map(normalize_class_name, names):
            names.insert(0, sanitize_class_name(background))
            colors.insert(0, BACKGROUND_COLOR)
    if len(names) < 2:
        raise UserError(
            f"The labels have fewer than two classes, as in {next(iter(class_sources.values()))}. If "
            "everything outside the polygons is one more class, name it with dataset.background=NAME. "
            "Otherwise draw polygons of another class."
        )
    return Classes(tuple(names), tuple(colors))


def build_class_id_table(
    class_sources: Mapping[str, str], classes: Classes, table: ClassTable | None, background: str | None
) -> np.ndarray:
    """Return a 256-element uint8 lookup table from the ids in one map's blocks to the data set's class ids.

    Args:
        class_sources: For each class value of the map, in the order of its ids, a feature that has it.
        classes: The result of :func:`build_classes`.
        table: The data set's ``classes.csv``, if it has one. A value may be one of its names or ids.
        background: The class of unlabeled pixels, or None to ignore them.

    Raises:
        UserError: ``table`` lacks a value.
    """
    ids_by_key = dict.fromkeys(IGNORED_NAMES, IGNORE_INDEX)
    ids_by_key |= {normalize_class_name(name): class_id for class_id, name in enumerate(classes.names)}
    if table is not None:
        for stored_id, label in table.coding.ids:
            class_id = label if label == IGNORE_INDEX else classes.names.index(table.classes.names[label])
            ids_by_key.setdefault(str(stored_id), class_id)

    lookup_table = np.full(256, IGNORE_INDEX, np.uint8)
    for map_id, (value, source) in enumerate(class_sources.items()):
        key = normalize_class_name(value)
        if table is not None and key not in ids_by_key:
            raise UserError(
                f"{source} has the class '{value}', which is neither a name nor an id in {table.path}. "
                "Correct the feature, or add a row for that class."
            )
        lookup_table[map_id] = ids_by_key[key]
    if background is not None:
        lookup_table[UNLABELED] = ids_by_key[normalize_class_name(background)]
    return lookup_table
