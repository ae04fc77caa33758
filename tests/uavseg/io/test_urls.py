import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.strategies import DETERMINISTIC
from uavseg.errors import UserError
from uavseg.io.urls import STREAM_SCHEMES, redact_url, resolve_address

CREDENTIALS = st.lists(st.sampled_from([*"@:/?#[]%&=. \n1", "SECRET"]), max_size=6).map("".join)
PATHS = st.sampled_from(["", "/SECRET", "?key=SECRET", "/a@SECRET"])


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("rtsp://u:p@ss@camera.invalid:554/live?key=1", "rtsp://camera.invalid:554"),
        ("rtsp://[::1]/user=u&password=p", "rtsp://[::1]"),
        ("rtsp://u:12/34@camera.invalid/live", "rtsp://…"),
        ("rtsp://camera.invalid/?password=p@ss", "rtsp://…"),
        ("rtsp://u:pass", "rtsp://…"),
        ("C:/flights/a@2x.png", "C:/flights/a@2x.png"),
    ],
)
def test_redact_url_keeps_only_scheme_host_and_port(address, expected):
    assert redact_url(address) == expected


@settings(DETERMINISTIC, max_examples=300)
@given(st.sampled_from(STREAM_SCHEMES), CREDENTIALS, CREDENTIALS, PATHS)
def test_redact_url_removes_any_secret(scheme, user, password, path):
    assert "SECRET" not in redact_url(f"{scheme}://{user}:{password}@camera.local:554{path}")


def test_resolve_address_reads_environment_variable(monkeypatch):
    monkeypatch.setenv("CAMERA_URL", "rtsp://u:s3cret@127.0.0.1/live")
    assert resolve_address("env:CAMERA_URL") == "rtsp://u:s3cret@127.0.0.1/live"
    assert resolve_address("flights/env:a.mp4") == "flights/env:a.mp4"
    monkeypatch.setenv("CAMERA_URL", "s3cret")
    with pytest.raises(UserError, match="CAMERA_URL does not hold the address") as error:
        resolve_address("env:CAMERA_URL")
    assert "s3cret" not in str(error.value)
    monkeypatch.delenv("CAMERA_URL")
    with pytest.raises(UserError, match="CAMERA_URL is unset"):
        resolve_address("env:CAMERA_URL")
