"""Parsing camera and stream addresses, and redacting their credentials."""

import os
import re

from uavseg.errors import UserError

STREAM_SCHEMES = ("rtsp", "rtsps", "rtmp", "http", "https", "udp", "tcp")
_CAMERA_PATTERN = re.compile(r"(?:camera:|/dev/video)([0-9]{1,3})")
_ENVIRONMENT_VARIABLE_PATTERN = re.compile(r"env:([A-Za-z_][A-Za-z0-9_]*)")
_URL_PATTERN = re.compile(r"\s*([a-z][a-z0-9+.-]+):/+(.*)", re.IGNORECASE | re.DOTALL)


def resolve_address(source: str) -> str:
    """Replace ``env:NAME`` with the address in that environment variable. Return other sources unchanged.

    This keeps a password out of the process list.

    Raises:
        UserError: If the variable is unset, or does not hold the address of a stream or camera.
    """
    match = _ENVIRONMENT_VARIABLE_PATTERN.fullmatch(source)
    if not match:
        return source
    address = os.environ.get(match[1], "").strip()
    if not address:
        raise UserError(
            f"{source}: the environment variable {match[1]} is unset or empty. Set it to an address."
        )
    if not is_live_source(address):  # The value is not quoted, as it may hold a password.
        raise UserError(
            f"{source}: the environment variable {match[1]} does not hold the address of a stream or camera. "
            "Set it to one such as rtsp://user:password@host/path."
        )
    return address


def parse_camera_index(source: str) -> int | None:
    """Return N for ``camera:N`` or ``/dev/videoN``, and None for any other source."""
    match = _CAMERA_PATTERN.fullmatch(source)
    return int(match[1]) if match else None


def is_live_source(source: str) -> bool:
    """Return whether ``source`` is a camera or a network stream rather than a path.

    Raises:
        UserError: If it is a URL whose scheme is not in ``STREAM_SCHEMES``.
    """
    if parse_camera_index(source) is not None:
        return True
    if not _URL_PATTERN.fullmatch(source):
        return False
    if source.partition("://")[0] not in STREAM_SCHEMES:
        prefixes = ", ".join(f"{scheme}://" for scheme in STREAM_SCHEMES)
        raise UserError(
            f"{redact_url(source)} cannot be opened. A stream URL starts with one of: {prefixes}."
        )
    return True


def redact_url(source: str) -> str:
    """Reduce a URL to its scheme, host and port for display. File paths are returned unchanged.

    The URL's path and query are removed as well as its credentials, because they can contain access keys.
    """
    url_match = _URL_PATTERN.fullmatch(source)
    if not url_match:
        return re.sub(r"^[^/\\]{2,}:.*@.*", "An address with a password", source, flags=re.DOTALL)
    scheme, remainder = url_match.groups()
    host_match = re.fullmatch(r"(?:[^/?#]*@)?([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]+)?(?:[/?#][^@]*)?", remainder)
    if not host_match:
        # An '@' after the host implies a password with an unescaped delimiter, so its end is unknown.
        return f"{scheme}://…"
    host, port = host_match.groups(default="")
    return f"{scheme}://{host}{port}"
