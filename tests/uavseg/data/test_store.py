"""Locking and the stored format of ``ArrayStore``."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from uavseg.data.store import ArrayStore


def test_array_store_computes_concurrent_entry_once(cache_dir):
    calls = []

    def compute_entry():
        calls.append(1)
        time.sleep(0.05)
        return np.uint8([[1, 2]]), {"answer": 3}

    with ThreadPoolExecutor(3) as pool:
        results = list(
            pool.map(lambda _: ArrayStore(cache_dir).get_or_compute("key", compute_entry), range(3))
        )
    assert len(calls) == 1
    assert all(array.open().tolist() == [[1, 2]] and metadata == {"answer": 3} for array, metadata in results)


def test_array_store_reads_entry_without_checksum(cache_dir):
    entry = cache_dir / "frames-v1/key"
    entry.mkdir(parents=True)
    (entry / "pixels.u8").write_bytes(bytes([1, 2]))
    (entry / "record.json").write_text('{"format": 1, "shape": [2, 1], "facts": {}}')
    stored_array, _ = ArrayStore(cache_dir).get_or_compute(
        "key", lambda: pytest.fail("The entry was computed again")
    )
    assert stored_array.open().tolist() == [[1], [2]]
