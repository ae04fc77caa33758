"""An on-disk store of uint8 arrays. Each is computed once, by the first process that requests it."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from xxhash import xxh3_64

from uavseg.errors import UserError
from uavseg.utils.files import read_json, remove_partial_files, write_atomically, write_json

STORE_FORMAT = 1
_ARRAY_FILE = "pixels.u8"
_RECORD_FILE = "record.json"

EntryMetadata = dict[str, Any]
"""JSON-serializable values that are stored with an array."""


@dataclass(frozen=True)
class StoredArray:
    """The path and shape of a file of raw uint8 values. It holds no file handle, so it can be pickled."""

    path: Path
    shape: tuple[int, ...]

    @property
    def key(self) -> str:
        """The name of the entry's directory, for the keys of entries that are derived from this one."""
        return self.path.parent.name

    def open(self) -> np.ndarray:
        """Return a read-only memory map, which closes when its last view is released."""
        try:
            return np.asarray(np.memmap(self.path, np.uint8, "r", shape=self.shape))
        except (FileNotFoundError, ValueError) as error:
            raise self._build_removed_error() from error

    def read_row(self, index: int) -> np.ndarray:
        """Read one item of the first axis. This is faster than :meth:`open` for a single access."""
        row_size = math.prod(self.shape[1:])
        try:
            with self.path.open("rb", buffering=0) as file:
                file.seek(index * row_size)
                return np.frombuffer(file.read(row_size), np.uint8).reshape(self.shape[1:])
        except (FileNotFoundError, ValueError) as error:
            raise self._build_removed_error() from error

    def _build_removed_error(self) -> UserError:
        return UserError(f"{self.path} was removed from the cache while in use. Run again.")


class ArrayStore:
    """A cache with a directory and a lock for each entry.

    An entry's record is written last and contains the checksum of the array, so that an incomplete or
    corrupt entry is detected and computed again.

    Args:
        cache_dir: The root directory of the cache.
    """

    def __init__(self, cache_dir: Path) -> None:
        self.directory = Path(cache_dir, f"frames-v{STORE_FORMAT}").absolute()

    def get_or_compute(
        self, key: str, compute_entry: Callable[[], tuple[np.ndarray, EntryMetadata]]
    ) -> tuple[StoredArray, EntryMetadata]:
        """Return an entry, computing it first if it is missing or corrupt.

        Args:
            key: A hash of everything that determines the entry. Only its first 32 characters are used.
            compute_entry: Returns the uint8 array and its metadata. It is called under the entry's lock.

        Raises:
            UserError: The cache cannot be written.
        """
        entry_directory = self.directory / key[:32]
        try:
            entry = _read_entry(entry_directory)
            if entry is not None:
                return entry
            entry_directory.mkdir(parents=True, exist_ok=True)
            with FileLock(entry_directory / "lock"):
                return _read_entry(entry_directory) or _write_entry(entry_directory, *compute_entry())
        except OSError as error:
            raise UserError(
                f"Cannot write the cache in {self.directory}: {error.strerror or error}. "
                "Free some space there, or choose another directory with cache_dir=DIR."
            ) from error


def _read_entry(directory: Path) -> tuple[StoredArray, EntryMetadata] | None:
    """Return an entry if it is complete and matches its checksum. Releases up to 0.2.0 stored no checksum."""
    try:
        record = read_json(directory / _RECORD_FILE, STORE_FORMAT)
        stored_array = StoredArray(directory / _ARRAY_FILE, tuple(record["shape"]))
        if stored_array.path.stat().st_size != np.prod(stored_array.shape):
            return None
        if "xxh3" in record:
            with stored_array.path.open("rb") as file:
                if hashlib.file_digest(file, xxh3_64).hexdigest() != record["xxh3"]:
                    return None
        return stored_array, record["facts"]
    except FileNotFoundError, KeyError, UserError:
        return None


def _write_entry(
    directory: Path, array: np.ndarray, metadata: EntryMetadata
) -> tuple[StoredArray, EntryMetadata]:
    remove_partial_files(directory)
    stored_array = StoredArray(directory / _ARRAY_FILE, array.shape)
    content = np.ascontiguousarray(array).data
    with write_atomically(stored_array.path) as temporary_path:
        temporary_path.write_bytes(content)
    checksum = xxh3_64(content).hexdigest()
    record = {"format": STORE_FORMAT, "shape": array.shape, "xxh3": checksum, "facts": metadata}
    write_json(directory / _RECORD_FILE, record)
    return stored_array, metadata
