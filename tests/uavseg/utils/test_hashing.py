import hashlib

import pytest

from uavseg.errors import UserError
from uavseg.utils.hashing import hash_file, hash_json


def test_hash_json_hashes_sorted_serialization():
    """Run names and cache keys depend on this exact serialization."""
    expected = hashlib.sha256(b'["name", {"a": 1, "b": [2]}]').hexdigest()
    assert hash_json("name", {"b": (2,), "a": 1}) == expected


def test_hash_file_returns_sha256(tmp_path):
    (tmp_path / "a.png").write_bytes(b"content")
    assert hash_file(tmp_path / "a.png") == hashlib.sha256(b"content").digest()


def test_hash_file_names_unreadable_file(tmp_path):
    with pytest.raises(UserError, match=r"Cannot read .*missing\.png"):
        hash_file(tmp_path / "missing.png")
