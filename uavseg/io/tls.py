"""TLS verification for streams. PyAV's bundled FFmpeg does not find the system's CA certificates."""

import os
import socket
import ssl
from pathlib import Path
from urllib.parse import urlsplit

from uavseg.errors import UserError

_DEFAULT_PORTS = {"https": 443, "rtsps": 322}


def get_tls_options(address: str) -> dict[str, str]:
    """Return FFmpeg's options to verify the server of ``address``. They are empty if it is not encrypted."""
    if address.partition("://")[0] not in _DEFAULT_PORTS:
        return {}
    return {"tls_verify": "1", "ca_file": _get_ca_file()}


def diagnose_certificate(address: str, timeout: float) -> str | None:
    """Repeat a failed TLS handshake to find its cause, which FFmpeg reports only as an I/O error.

    Args:
        address: The stream's URL.
        timeout: The connection timeout in seconds.

    Returns:
        The cause, phrased to follow the stream's name, or None if no certificate problem was found.
    """
    options = get_tls_options(address)
    if not options:
        return None
    ca_file = options["ca_file"]
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError:
        return f"cannot be verified, since {ca_file} holds no readable PEM certificate. Check SSL_CERT_FILE."
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # FFmpeg does not apply these checks.
    try:
        url = urlsplit(address)
        # With an '@' after the host, the parsed host may be part of the credentials.
        if not url.hostname or "@" in url.path + url.query + url.fragment:
            return None
        port = url.port or _DEFAULT_PORTS[url.scheme]
        with socket.create_connection((url.hostname, port), timeout) as connection:
            context.wrap_socket(connection, server_hostname=url.hostname).close()
    except ssl.SSLCertVerificationError as error:
        return (
            f"has a TLS certificate that is not trusted ({error.verify_message.rstrip('.')}). "
            "Use the host name in the certificate. For a private one, set SSL_CERT_FILE to its PEM file."
        )
    except OSError, ValueError:
        pass
    return None


def _get_ca_file() -> str:
    if ca_file := os.environ.get("SSL_CERT_FILE"):
        if not Path(ca_file).is_file():
            raise UserError(f"SSL_CERT_FILE={ca_file} is not a file. Set it to a PEM file, or unset it.")
        return ca_file
    import certifi

    return certifi.where()
