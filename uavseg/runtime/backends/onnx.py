"""The ONNX Runtime inference engine."""

import logging
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from uavseg.errors import UserError, require_extra, truncate_message
from uavseg.runtime.backends.base import CPU_BATCH_PIXELS, get_thread_limit
from uavseg.runtime.header import PRECISION_KEY, decode_header
from uavseg.runtime.metadata import ModelInfo

logger = logging.getLogger(__name__)

with require_extra("onnx", "An ONNX model"):
    import onnxruntime

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
_FATAL_LOG_LEVEL = 4

Provider = tuple[str, dict[str, Any]]
"""An execution provider's name and options."""


class OnnxEngine:
    """Runs an ONNX model through ONNX Runtime.

    Args:
        session: The open model.
        open_fallback: Opens the session that replaces a TensorRT one. TensorRT builds its engine at the first
            run of each shape, so it can fail long after the session was opened.
    """

    # TensorRT builds an engine for each new shape, so large tiles are not batched on a GPU either.
    batch_pixels = CPU_BATCH_PIXELS

    def __init__(
        self,
        session: onnxruntime.InferenceSession,
        open_fallback: Callable[[], onnxruntime.InferenceSession] | None = None,
    ) -> None:
        self.open_fallback = open_fallback
        self._set_session(session)

    def _set_session(self, session: onnxruntime.InferenceSession) -> None:
        self.session = session
        self.metadata = session.get_modelmeta().custom_metadata_map
        provider = session.get_providers()[0]
        self.precision = "float16" if provider == TENSORRT else self.metadata.get(PRECISION_KEY, "float32")
        self.device = "cpu" if provider == CPU else "cuda"

    def __call__(self, tiles: np.ndarray) -> np.ndarray:
        """Map N×H×W×3 uint8 RGB tiles to N×C×h×w float32 logits."""
        try:
            return self.session.run(None, {"images": tiles})[0]
        except Exception as error:  # ONNX Runtime's errors share no base class.
            if self.open_fallback is None or self.session.get_providers()[0] != TENSORRT:
                raise
            logger.warning(f"TensorRT failed ({truncate_message(error)}), so the model continues without it.")
        self._set_session(self.open_fallback())
        return self(tiles)


def open_session(model: Path | bytes, providers: list[Any]) -> onnxruntime.InferenceSession:
    """Open an inference session that logs only fatal errors and respects ``OMP_NUM_THREADS``.

    Args:
        model: An ONNX file, or its content.
        providers: Execution providers in order of priority, as names or ``Provider`` pairs.
    """
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_LOG_LEVEL
    options.intra_op_num_threads = get_thread_limit()
    # Idle threads would otherwise spin, and compete for cores with the I/O threads.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # The built-in fallback prints to stdout, and retries without the providers' options, such as device_id.
    return onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)


def load_onnx_engine(file: Path, device: str) -> tuple[OnnxEngine, ModelInfo]:
    """Load an exported ONNX model. An INT8 model always runs on the CPU.

    Args:
        file: The ``.onnx`` file.
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``. Only ``auto`` falls back to the CPU.

    Raises:
        UserError: The file is damaged, or cannot run on ``device``.
    """
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise UserError(f"{file} cannot run on device '{device}'. Use auto, cpu, cuda or cuda:N.")
    try:
        engine = OnnxEngine(open_session(file, [CPU]))
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise UserError(
            f"{file} is damaged, or is not ONNX ({truncate_message(error)}). Export it again."
        ) from error
    info = decode_header(file, engine.metadata)
    is_quantized = engine.precision == "int8"
    if is_quantized and device.startswith("cuda"):
        raise UserError(
            f"{file} is quantized for CPUs, so it cannot run on device '{device}'. "
            "Export the model without --int8."
        )
    if device == "cpu" or is_quantized:
        return engine, info
    providers = list_gpu_providers(device)
    if providers:
        with redirect_stdout(sys.stderr):
            onnxruntime.preload_dlls()
    elif device == "auto":
        return engine, info
    open_providers = partial(_open_session_with_fallback, file, device, engine.session)
    return OnnxEngine(open_providers(providers), partial(open_providers, providers[1:])), info


def _open_session_with_fallback(
    file: Path, device: str, cpu_session: onnxruntime.InferenceSession, providers: list[Provider]
) -> onnxruntime.InferenceSession:
    """Open ``file`` with the first of ``providers`` that works. Only ``auto`` falls back to the CPU."""
    cause = "this build has no CUDA provider"
    for start, (name, _) in enumerate(providers):
        try:
            session = open_session(file, [*providers[start:], CPU])
        except Exception as error:
            cause = truncate_message(error)
            continue
        # A provider whose libraries are missing may be skipped without an error.
        if session.get_providers()[0] != CPU:
            return session
        cause = f"{name} did not load"
    advice = (
        'Check the driver, uninstall onnxruntime, and in your copy of uavseg run: pip install ".[onnx-gpu]"'
    )
    if device != "auto":
        raise UserError(f"ONNX Runtime cannot use '{device}' ({cause}). {advice}. Or use --device cpu.")
    logger.warning(f"ONNX Runtime cannot use a GPU ({cause}), so {file} runs on the CPU. {advice}.")
    return cpu_session


def list_gpu_providers(device: str) -> list[Provider]:
    """Return those of TensorRT (in float16) and CUDA that this build has, in that order of priority."""
    available = onnxruntime.get_available_providers()
    if CUDA not in available:
        return []
    from platformdirs import user_cache_path

    device_options: dict[str, Any] = {"device_id": int(device.partition(":")[2] or 0)}
    cache_directory = user_cache_path("uavseg") / "tensorrt"
    cache_directory.mkdir(parents=True, exist_ok=True)
    # Only timings are cached: engines are keyed by the graph, and a retrained model would get old weights.
    tensorrt_options = {
        "trt_fp16_enable": True,
        "trt_timing_cache_enable": True,
        "trt_timing_cache_path": str(cache_directory),
    }
    providers = [(TENSORRT, device_options | tensorrt_options), (CUDA, device_options)]
    return [(name, options) for name, options in providers if name in available]
