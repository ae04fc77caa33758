"""The ``uavseg export`` command."""

import logging
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from uavseg.cli.predict import TrustedCodeOption
from uavseg.errors import UserError
from uavseg.utils.local_code import add_import_directories

if TYPE_CHECKING:
    from uavseg.data.index import DataIndex
    from uavseg.runtime.metadata import ModelInfo

logger = logging.getLogger(__name__)

DatasetOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The layout of --root, such as uavid, drones or folder.",
        show_default="folder if it has a classes.csv, else the model's training layout",
    ),
]

ConfigDirOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A directory of additional config groups, as for train.")
]


class FormatName(StrEnum):
    """The values of ``--format``."""

    ONNX = "onnx"
    OPENVINO = "openvino"
    GEODEEP = "geodeep"


def prepare_trusted_code(trusted_code: list[str] | None, config_dir: Path | None) -> list[str]:
    """Return the values of ``--trusted-code``, and make their modules importable as ``train`` does.

    Args:
        trusted_code: The dotted paths, or None without that option.
        config_dir: A directory that is searched after the working directory.
    """
    if trusted_code and config_dir is not None:
        add_import_directories(Path.cwd(), config_dir)
    return trusted_code or []


def open_model_dataset(info: ModelInfo, root: Path, layout: str | None, config_dir: Path | None) -> DataIndex:
    """Open the data set that ``--root``, ``--dataset`` and ``--config-dir`` select for a model.

    Args:
        info: The model, which determines the default layout.
        root: The data set's directory.
        layout: The name of its layout, or None for the default.
        config_dir: A directory of additional config groups.
    """
    from uavseg.evaluation.scoring import infer_layout
    from uavseg.runs.composition import open_dataset

    return open_dataset(layout or infer_layout(root, info), root, config_dir, info)


def export(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model.safetensors, or a run directory.")],
    format_name: Annotated[
        FormatName,
        typer.Option(
            "--format",
            help="onnx for any CPU or NVIDIA; openvino is fastest on x86; geodeep is ONNX for WebODM.",
        ),
    ],
    output_path: Annotated[
        Path,
        typer.Option(
            "--out", metavar="PATH", help="A name that ends in .onnx or .xml (OpenVINO), or a directory."
        ),
    ],
    int8: Annotated[bool, typer.Option("--int8", help="Quantize for CPUs. Requires --root.")] = False,
    root: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Labeled data. Its val split selects faster tiles, and evaluates INT8."
        ),
    ] = None,
    dataset: DatasetOption = None,
    config_dir: ConfigDirOption = None,
    max_loss: Annotated[
        float,
        typer.Option(min=0, help="The limit on INT8's loss of mIoU or detection F1, in percentage points."),
    ] = 0.5,
    tile_count: Annotated[
        int, typer.Option("--tiles", min=1, help="The number of calibration tiles for INT8.")
    ] = 64,
    trusted_code: TrustedCodeOption = None,
) -> None:
    """Convert a model to ONNX or OpenVINO, which predict without PyTorch."""
    if int8 and root is None:
        raise UserError("--int8 is calibrated and evaluated on labeled data. Add --root DIR.")

    from uavseg.export.pipeline import ModelExporter
    from uavseg.export.quantization import QuantizationConfig
    from uavseg.runtime.formats import list_model_files

    trusted_code = prepare_trusted_code(trusted_code, config_dir)
    exporter = ModelExporter(model, format_name.value, output_path, trusted_code)
    index = None if root is None else open_model_dataset(exporter.info, root, dataset, config_dir)
    if int8 and index is not None:
        file = exporter.write_model(QuantizationConfig(index, max_loss, tile_count))
    else:
        file = exporter.write_model(tiling_index=index)
    logger.info(f"Wrote {' and '.join(map(str, list_model_files(file)))}")
