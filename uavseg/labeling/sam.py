"""SAM2 through transformers: predicts mask logits for box prompts on a square image."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError

from uavseg.errors import UserError, require_extra
from uavseg.utils.device import select_device, select_fastest_dtype

_MODEL_SIZES = ("tiny", "small", "base-plus", "large")
_MEAN = (0.485, 0.456, 0.406)
_STD = (0.229, 0.224, 0.225)
_PROMPT_BATCH_SIZES = {"cpu": 1, "cuda": 16, "mps": 4}


def resolve_model_name(model: str) -> str:
    """Return the Hugging Face name or absolute directory for a size, a name or a directory.

    Raises:
        UserError: ``model`` has the form of a path, but is not a directory.
    """
    path = Path(model).expanduser()
    if path.is_dir():
        return str(path.resolve())
    if model.startswith((".", "~")) or path.is_absolute():
        raise UserError(f"--model {model} is not a directory. Pass the directory that contains config.json.")
    return f"facebook/sam2.1-hiera-{model}" if model in _MODEL_SIZES else model


class SamPredictor:
    """A loaded SAM2 model.

    Args:
        model: ``tiny``, ``small``, ``base-plus``, ``large``, a Hugging Face name, or a directory.
        device: A torch device name, or ``auto``.
        dtype: The precision of the image encoder. By default, the fastest on the device.

    Attributes:
        input_size: The edge length of the input images; 1024 for the published models.

    Raises:
        UserError: The model cannot be loaded, or transformers is not installed.
    """

    def __init__(self, model: str, device: str = "auto", dtype: torch.dtype | None = None) -> None:
        self.device = select_device(device)
        self.dtype = dtype or select_fastest_dtype(self.device)
        self.network = _load_network(resolve_model_name(model)).to(self.device).eval()
        self.input_size: int = self.network.config.prompt_encoder_config.image_size

    @torch.inference_mode()
    def __call__(self, image: np.ndarray, boxes: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
        """Encode an image once, and decode a mask for each box.

        Args:
            image: (S, S, 3) uint8 RGB, where S is the input size.
            boxes: (N, 4) x0, y0, x1, y1 in pixels of ``image``.

        Yields:
            The (S/4, S/4) float32 logits of one box, and SAM2's predicted IoU.
        """
        mean = torch.tensor(_MEAN, device=self.device)
        std = torch.tensor(_STD, device=self.device)
        pixels = (torch.from_numpy(image).to(self.device) / 255 - mean) / std
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            features = self.network.get_image_embeddings(pixels.permute(2, 0, 1)[None])
        # The decoder runs in float32, because bfloat16 would move a prompt's corner by several pixels.
        features = [level.float() for level in features]
        prompts = torch.tensor(boxes, dtype=torch.float32, device=self.device)
        for batch in prompts.split(_PROMPT_BATCH_SIZES[self.device.type]):
            output = self.network(image_embeddings=features, input_boxes=batch[None], multimask_output=False)
            predicted_ious = output.iou_scores[0, :, 0].tolist()
            yield from zip(output.pred_masks[0, :, 0].cpu().numpy(), predicted_ious, strict=True)


def _load_network(name: str) -> Any:
    """Load a ``Sam2Model`` from a directory or the local cache, and download it only if that fails."""
    with require_extra("label", "Making masks from boxes"):
        from transformers import AutoConfig, Sam2Model
        from transformers.utils import logging

    # The published checkpoints also contain the video model, about which transformers would warn.
    logging.set_verbosity_error()
    logging.disable_progress_bar()

    def load_pretrained(*, offline: bool) -> Any:
        config = AutoConfig.from_pretrained(name, local_files_only=offline, trust_remote_code=False)
        if config.model_type not in ("sam2", "sam2_video"):
            raise ValueError(f"it is a model of type '{config.model_type}'")
        result: Any = Sam2Model.from_pretrained(
            name,
            local_files_only=offline,
            use_safetensors=True,
            dtype=torch.float32,
            output_loading_info=True,
        )
        network, loading_info = result
        if missing_keys := loading_info["missing_keys"]:
            raise ValueError(f"it lacks weights such as {min(missing_keys)}")
        return network

    try:
        try:
            return load_pretrained(offline=True)
        except OSError:
            return load_pretrained(offline=False)
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise UserError(
            f"Cannot load {name} as a SAM2 model: {cause}. "
            f"Set --model to one of {', '.join(_MODEL_SIZES)} (each is downloaded once), "
            "or to a directory with config.json and model.safetensors."
        ) from error
