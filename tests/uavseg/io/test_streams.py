import base64
import io
import re
import shutil
import socketserver
import ssl
import struct
import subprocess
import threading
import time
from contextlib import closing, suppress
from fractions import Fraction
from itertools import count
from pathlib import Path

import av
import numpy as np
import pytest

from uavseg.errors import UserError
from uavseg.io.streams import LiveSource
from uavseg.io.video import VideoReader

SDP = "v=0\r\ns=test\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:track\r\n"
CREDENTIALS = "pilot:s3cret"


class RtspHandler(socketserver.StreamRequestHandler):
    """Requires basic authentication, sends 40 frames over the same TCP connection, and closes it."""

    def handle(self):
        with suppress(ConnectionError):
            while request := b"".join(iter(lambda: self.rfile.readline().strip(b"\r\n"), b"")):
                if self.send_response(request) == "200 OK" and request.startswith(b"PLAY"):
                    return self.send_frames()
        return None

    def send_response(self, request):
        is_authorized = base64.b64encode(CREDENTIALS.encode()) in request and self.server.remaining_sessions
        status = "200 OK" if is_authorized else "401 Unauthorized"
        body = SDP if request.startswith(b"DESC") else ""
        headers = {
            "CSeq": int(re.search(rb"CSeq: (\d+)", request)[1]),
            "WWW-Authenticate": 'Basic realm="camera"',
            "Session": 1,
            "Transport": "RTP/AVP/TCP;unicast;interleaved=0-1",
            "Content-Length": len(body),
        }
        lines = [f"RTSP/1.0 {status}", *(f"{name}: {value}" for name, value in headers.items()), "", body]
        self.wfile.write("\r\n".join(lines).encode())
        return status

    def send_frames(self):
        self.server.remaining_sessions -= 1
        sequence_numbers = count()
        encoder = av.CodecContext.create("h264", "w")
        encoder.width = 64
        encoder.height = 48
        encoder.pix_fmt = "yuv420p"
        encoder.time_base = Fraction(1, 25)
        encoder.options = {"tune": "zerolatency", "threads": "1"}
        for number in range(40):
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), (0, 250, 0), np.uint8))
            frame.pts = number
            for packet in encoder.encode(frame):
                for nal_unit in re.split(b"\0?\0\0\1", bytes(packet))[1:]:
                    rtp_header = struct.pack(">BBHII", 0x80, 96, next(sequence_numbers), 3600 * number, 1)
                    rtp_packet = rtp_header + nal_unit
                    self.wfile.write(struct.pack(">cBH", b"$", 0, len(rtp_packet)) + rtp_packet)


@pytest.fixture(autouse=True)
def shorten_retry_interval(monkeypatch):
    monkeypatch.setattr("uavseg.io.streams.RETRY_SECONDS", 0.02)


@pytest.fixture
def server():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), RtspHandler) as server:
        server.remaining_sessions = 2
        server.host = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def collect_output(result, capfd):
    files = [path for path in Path().rglob("*") if path.is_file()]
    file_contents = [str(path) + path.read_bytes().decode("latin-1") for path in files]
    return "".join([result.output, str(result.exception), *capfd.readouterr(), *file_contents])


def test_predict_reconnects_and_redacts_credentials(run_predict, server, capfd):
    result = run_predict(
        f"rtsp://{CREDENTIALS}@{server.host}/t0ken?key=t0ken --out out --overlay --reconnect 2"
    )
    assert server.remaining_sessions == 0
    assert result.output.count(f"rtsp://{server.host} was interrupted") == 2
    assert "did not reconnect" in result.output
    masks = sorted(Path("out/masks").glob("rtsp-127.0.0.1-*/*.png"))
    assert int(masks[-1].stem) > 60
    (overlay,) = Path("out/overlays").iterdir()
    assert len(list(VideoReader(overlay).read_frames())) == len(masks)
    assert not re.search("pilot|s3cret|t0ken", collect_output(result, capfd))


def test_predict_reports_and_redacts_wrong_password(run_predict, server, capfd):
    result = run_predict(f"rtsp://pilot:wr0ng@{server.host}/live --out out")
    assert result.exit_code == 1
    assert "401 Unauthorized" in result.output
    assert "wr0ng" not in collect_output(result, capfd)


@pytest.mark.parametrize("prefix", ["rtsp:/", "rstp://", ""])
def test_predict_redacts_malformed_url(run_predict, server, capfd, prefix):
    result = run_predict(f"{prefix}{CREDENTIALS}@{server.host}/live --out out")
    assert result.exit_code == 1
    assert "s3cret" not in collect_output(result, capfd)


class FakeCamera:
    """Replaces ``cv2.VideoCapture``. Its frames are BGR, with the frame number in the blue channel."""

    def __init__(self):
        self.available_frames = threading.Semaphore(0)
        self.frame_numbers = count()
        self.is_released = False

    def get(self, _):
        return 15.0

    def read(self):
        if not self.available_frames.acquire(timeout=1):
            return False, None
        return True, np.full((32, 32, 3), (next(self.frame_numbers), 0, 250), np.uint8)

    def release(self):
        self.is_released = True


@pytest.fixture
def camera(monkeypatch):
    camera = FakeCamera()
    monkeypatch.setattr("cv2.VideoCapture", lambda number: camera)
    return camera


def test_live_source_yields_latest_frame(camera):
    source = LiveSource("camera:0", reconnect_timeout=60)
    frames = source.read_frames()
    camera.available_frames.release()
    assert next(frames).number == 0
    camera.available_frames.release(9)
    while source.received_count < 10:
        time.sleep(0.01)
    number, _, image = next(frames)
    assert (number, image[0, 0].tolist()) == (9, [250, 0, 9])
    frames.close()
    assert camera.is_released


def test_predict_finalizes_overlay_on_interrupt(run_predict, camera, monkeypatch):
    wait_for_frame = LiveSource._wait_for_frame
    call_indexes = count()

    def interrupt_after_first_frame(source):
        if next(call_indexes) > 0:
            raise KeyboardInterrupt
        return wait_for_frame(source)

    monkeypatch.setattr(LiveSource, "_wait_for_frame", interrupt_after_first_frame)
    camera.available_frames.release()
    assert run_predict("camera:0 --out out --overlay").exit_code == 0
    (overlay,) = Path("out/overlays").glob("camera-0-*.mp4")
    assert len(list(VideoReader(overlay).read_frames())) == 1


def test_predict_reports_camera_errors(run_predict, camera):
    assert "plugged in" in run_predict("camera:0 --out out").output
    assert "one camera or stream" in str(run_predict("camera:0 camera:1 --out out").exception)


class HttpStreamHandler(socketserver.StreamRequestHandler):
    """Serves 40 green frames as MPEG-TS, without a length."""

    def handle(self):
        content = io.BytesIO()
        with av.open(content, "w", format="mpegts") as container:
            stream = container.add_stream("libx264", 25, height=48, width=64, pix_fmt="yuv420p")
            for _ in range(40):
                frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), (0, 250, 0), np.uint8))
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + content.getvalue())


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A self-signed certificate for localhost, with key.pem in the same directory."""
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl command")
    directory = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=localhost "
        "-addext subjectAltName=DNS:localhost -keyout key.pem -out certificate.pem"
    )
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    return directory / "certificate.pem"


@pytest.fixture(params=[("https", HttpStreamHandler), ("rtsps", RtspHandler)], ids=["https", "rtsps"])
def tls_address(request, certificate, monkeypatch):
    scheme, handler = request.param
    for name in ("SSL_CERT_FILE", "http_proxy", "https_proxy"):
        monkeypatch.delenv(name, raising=False)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_name("key.pem"))
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.remaining_sessions = 1
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"{scheme}://{CREDENTIALS}@localhost:{server.server_address[1]}/live"
        server.shutdown()


def read_first_frame(address):
    with closing(LiveSource(address, reconnect_timeout=0).read_frames()) as frames:
        return next(frames).image


@pytest.mark.parametrize("trust_store", ["SSL_CERT_FILE", "certifi"])
def test_live_source_reads_trusted_tls_stream(tls_address, certificate, monkeypatch, trust_store):
    if trust_store == "certifi":
        monkeypatch.setattr("certifi.where", lambda: str(certificate))
    else:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert read_first_frame(tls_address)[9, 9].tolist() == pytest.approx([0, 250, 0], abs=4)


def test_live_source_reports_untrusted_certificate(tls_address):
    with pytest.raises(UserError, match=r"not trusted \(self.signed certificate\).*SSL_CERT_FILE") as error:
        read_first_frame(tls_address)
    assert not re.search("password|s3cret", str(error.value))


def test_live_source_reports_invalid_ca_file(tls_address, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with pytest.raises(UserError, match=r"ca\.pem is not a file"):
        read_first_frame(tls_address)
    (tmp_path / "ca.pem").write_text("text")
    with pytest.raises(UserError, match=r"ca\.pem holds no readable PEM certificate"):
        read_first_frame(tls_address)
