"""Stateless seeds: each depends only on its arguments, never on earlier random draws."""

import hashlib


def derive_seed(*parts: int | str) -> int:
    """Hash ``parts``, such as the run's seed, a purpose, a step and a sample index, to a 63-bit seed."""
    digest = hashlib.sha256("/".join(map(str, parts)).encode(errors="surrogateescape")).digest()
    return int.from_bytes(digest[:8], "big") >> 1
