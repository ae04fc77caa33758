"""The settings that identify a run, and their hash."""

from pathlib import Path
from typing import Any

from uavseg.config.parsing import parse_settings
from uavseg.config.registry import SCHEMAS_KEY
from uavseg.config.schemas import DatasetSettings
from uavseg.data.fingerprint import get_file_digest
from uavseg.data.unlabeled import find_unlabeled_data
from uavseg.errors import UserError
from uavseg.runs.components import CLASS_KEYS, get_class_components
from uavseg.runs.released import read_released
from uavseg.runtime.formats import resolve_model_name
from uavseg.utils.hashing import hash_json

KEY_LENGTH = 12
# Recorded, but not part of a run's name. The data set is hashed by its content instead of its settings.
UNHASHED_KEYS = (
    "data_dir", "runs_dir", "tables_dir", "cache_dir", "stale", "logger", "recipe", "dataset", SCHEMAS_KEY,
    "trusted_code", "budget.name", "budget.validations", "budget.downloads", "budget.epochs",
    "trainer.device", "trainer.workers", "trainer.log_every", "trainer.checkpoint_seconds",
    "trainer.winograd", "trainer.compile", "trainer.profiler", "student.partly_pretrained",
)  # fmt: skip
# Settings that name a file are hashed by that file's content.
FILE_KEYS = ("student.init", "student.pretrained", "expert.members.transformer.pretrained", "teacher")
# A setting that a release adds is not hashed at its default, so that older runs keep their names.
UNHASHED_DEFAULTS: dict[str, Any] = {
    "teacher": None,
    "evaluation.feed": "tiled",
    "evaluation.threshold": None,
    "augmentation.focus": 0.0,
    "augmentation.vertical_flip": 0.0,
    "augmentation.rotate90": 0.0,
    "augmentation.distortion": None,
    "augmentation.clutter": None,
    "augmentation.smudges": None,
    "augmentation.specks": None,
    "augmentation.stalks": None,
    "augmentation.invert": None,
    "augmentation.transforms": [],
    "loss.specks": 0.0,
    "loss.distill.normalize_adapters": False,
    "evaluation.tta": "none",
    "optimizer._target_": "torch.optim.AdamW",
    "optimizer.backbone_lr_scale": 1.0,
    "scheduler._target_": None,
    "trainer.num_nodes": 1,
    "trainer.accumulate_grad_batches": 1,
    "trainer.gradient_clip_val": None,
}
# Settings below a key of this name act after the warm-up only.
AFTER_WARMUP_KEY = "distill"


def flatten_settings(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested values by dotted key.

    Args:
        values: Nested dictionaries.
        prefix: Prepended to every key.
    """
    flattened: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flattened |= flatten_settings(value, f"{prefix}{key}.")
        else:
            flattened[f"{prefix}{key}"] = value
    return flattened


def is_hashed(key: str) -> bool:
    """Return whether the setting with this dotted key can be part of a run's name."""
    return not any(key == unhashed or key.startswith(f"{unhashed}.") for unhashed in UNHASHED_KEYS)


def select_hashed_settings(values: dict[str, Any], data_fingerprint: str, *, warmup: bool) -> dict[str, Any]:
    """Return the settings that affect a result, by dotted key and in canonical form.

    Args:
        values: A run's plain values.
        data_fingerprint: The hash of the data set's content.
        warmup: Whether the result is the warm-up alone.
    """
    settings = {"data": data_fingerprint, "dataset.name": values["dataset"]["name"], "warmup": warmup}
    if "unlabeled" in values["dataset"]:
        dataset = parse_settings(DatasetSettings, values["dataset"], "dataset")
        settings["unlabeled"] = find_unlabeled_data(dataset, Path(values["cache_dir"])).fingerprint
    # Callbacks and plateau schedulers act on validations, so their number then affects the result.
    if values["callbacks"] or values["scheduler"].get("_target_"):
        settings["budget.validations"] = values["budget"]["validations"]
    default_decay = "cosine" if values["schedule"].get("cosine", True) else "constant"
    for key, value in flatten_settings(remove_later_terms(values) if warmup else values).items():
        is_default = key in UNHASHED_DEFAULTS and UNHASHED_DEFAULTS[key] == value
        is_default |= key == "scheduler.name" and value in ("auto", default_decay)
        # An optional augmentation is off at 0, as it is at null.
        is_default |= key.startswith("augmentation.") and UNHASHED_DEFAULTS.get(key, 0) is None and value == 0
        if is_default or not is_hashed(key) or (warmup and _acts_after_warmup(key)):
            continue
        if key in FILE_KEYS and isinstance(value, str):
            settings[key] = _hash_model_file(key, Path(value), Path(values["cache_dir"]))
        elif key.rpartition(".")[2] in CLASS_KEYS and isinstance(value, str):
            settings[key] = _get_class_id(value)
        else:
            settings[key] = _canonicalize(value)
    return settings


def remove_later_terms(values: dict[str, Any]) -> dict[str, Any]:
    """Return a run's plain values without the entries of ``loss.terms`` that act after the warm-up."""
    terms = values["loss"].get("terms", {})
    warmup_terms = {name: term for name, term in terms.items() if not term.get("after_warmup")}
    return values | {"loss": values["loss"] | {"terms": warmup_terms}}


def hash_settings(settings: dict[str, Any]) -> str:
    """Return the key of the run that has these hashed settings."""
    return hash_json(settings)[:KEY_LENGTH]


def _acts_after_warmup(key: str) -> bool:
    return AFTER_WARMUP_KEY in key.split(".") and not key.startswith(("loss.terms.", "callbacks."))


def _canonicalize(value: Any) -> Any:
    """Map 1 and 1.0 to one value, and likewise fractions that differ only by rounding."""
    if isinstance(value, list):
        return [_canonicalize(item) for item in value]
    if isinstance(value, float):
        return int(value) if value.is_integer() else float(f"{value:.12g}")
    return value


def _get_class_id(class_path: str) -> str:
    """Return what a run's name hashes for a class. Only a third-party class counts by its dotted path."""
    component = get_class_components().get(class_path, class_path)
    return read_released()["class_ids"].get(component, component)


def _hash_model_file(key: str, path: Path, cache_dir: Path) -> str:
    path = resolve_model_name(path)
    file = path / "model.safetensors" if path.is_dir() else path
    if not file.is_file():
        raise UserError(f"{key} names {file}, which does not exist. Check the path.")
    return get_file_digest(file, cache_dir)
