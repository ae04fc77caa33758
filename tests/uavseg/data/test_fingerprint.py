"""Invalidation of file digests and data set fingerprints."""

import hashlib
import os
from pathlib import Path

import pytest

from tests.datasets import DRONE_IMAGE, DRONE_MASK, open_layout
from uavseg.data.fingerprint import compute_fingerprint, get_file_digest


def test_get_file_digest_caches_until_file_changes(tmp_path, cache_dir, monkeypatch):
    path = tmp_path / "weights"
    for content, mtime in ((b"old", 1000), (b"new", 2000)):
        path.write_bytes(content)
        os.utime(path, (mtime, mtime))
        assert get_file_digest(path, cache_dir) == hashlib.sha256(content).hexdigest()
    monkeypatch.setattr(hashlib, "file_digest", lambda *_: pytest.fail("The digest was computed again"))
    assert get_file_digest(path, cache_dir) == hashlib.sha256(b"new").hexdigest()


def test_get_file_digest_detects_replaced_inode(tmp_path, cache_dir, monkeypatch):
    def stat_with_fixed_times(path, original=Path.stat, **options):
        status = original(path, **options)
        times = dict.fromkeys(("st_mtime", "st_mtime_ns", "st_ctime_ns"), 1000)
        return os.stat_result(tuple(status), times) if path.suffix == ".bmp" else status

    monkeypatch.setattr(Path, "stat", stat_with_fixed_times)
    for name in ("old", "new"):
        (tmp_path / name).write_text(name)
    for name in ("old", "new"):
        mask = (tmp_path / name).replace(tmp_path / "mask.bmp")
        assert get_file_digest(mask, cache_dir) == hashlib.sha256(name.encode()).hexdigest()


@pytest.mark.parametrize("relative_path", [DRONE_IMAGE, DRONE_MASK, "boxes.json"])
def test_compute_fingerprint_detects_edit_with_same_size_and_mtime(drone_root, cache_dir, relative_path):
    (drone_root / "boxes.json").write_text("{}")
    before = compute_fingerprint(open_layout("drones", drone_root), cache_dir)
    (drone_root / relative_path).write_bytes((drone_root / relative_path).read_bytes()[:-1] + b"!")
    os.utime(drone_root / relative_path, (1e9, 1e9))
    assert compute_fingerprint(open_layout("drones", drone_root), cache_dir) != before
