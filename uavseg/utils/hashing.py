"""Hashes and checksums of values, text and files."""

import hashlib
import json
import zlib
from pathlib import Path
from typing import Any

from uavseg.errors import UserError

SHORT_DIGEST_LENGTH = 16
_CHUNK_BYTES = 2**20


def hash_json(*parts: Any) -> str:
    """Return the hexadecimal SHA-256 of JSON-serializable values, independent of dictionary key order."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def hash_text(text: str) -> str:
    """Return the first ``SHORT_DIGEST_LENGTH`` hexadecimal digits of the SHA-256 of UTF-8 ``text``."""
    return hashlib.sha256(text.encode()).hexdigest()[:SHORT_DIGEST_LENGTH]


def hash_file(path: Path) -> bytes:
    """Return the 32-byte SHA-256 of a file's content.

    Raises:
        UserError: If the file cannot be read.
    """
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise UserError(
            f"Cannot read {path}: {error.strerror}. Check the file and its permissions."
        ) from error


def compute_checksum(path: Path) -> int:
    """Return the CRC-32 of a file's content. It detects edits, but does not identify content."""
    checksum = 0
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
