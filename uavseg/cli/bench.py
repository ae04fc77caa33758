"""The ``uavseg bench`` command."""

import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from uavseg.cli.export import ConfigDirOption, DatasetOption, open_model_dataset, prepare_trusted_code
from uavseg.cli.predict import DeviceOption, TileOption, TrustedCodeOption, TtaOption

logger = logging.getLogger(__name__)


def bench(
    models: Annotated[
        list[Path],
        typer.Argument(metavar="MODEL...", help="Model files of any format, or their directories."),
    ],
    root: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Labeled data, for the mIoU column.")
    ] = None,
    dataset: DatasetOption = None,
    config_dir: ConfigDirOption = None,
    split: Annotated[str, typer.Option(help="train, val or test.")] = "val",
    print_json: Annotated[bool, typer.Option("--json", help="Print the rows as JSON.")] = False,
    device: DeviceOption = "auto",
    tile: TileOption = None,
    tta: TtaOption = None,
    trusted_code: TrustedCodeOption = None,
) -> None:
    """Compare models or formats by size, accuracy, latency and throughput."""
    from uavseg.profiling.comparison import benchmark_model, print_benchmark_table
    from uavseg.runtime.segmenter import load_segmenter

    trusted_code = prepare_trusted_code(trusted_code, config_dir)
    segmenters = [
        load_segmenter(model, device=device, tile=tile, tta=tta, trusted_code=trusted_code)
        for model in models
    ]
    rows = []
    for model, segmenter in zip(models, segmenters, strict=True):
        logger.info(f"Measuring {model}")
        miou = None
        if root:
            from uavseg.evaluation.scoring import score_split

            index = open_model_dataset(segmenter.info, root, dataset, config_dir)
            miou = score_split(segmenter, index, split)["miou"]
        rows += benchmark_model(model, segmenter, device, miou, trusted_code)
    if print_json:
        print(json.dumps(rows, indent=2))
    else:
        print_benchmark_table(rows)
    if not root:
        logger.info("For the mIoU column, pass --root DIR.")
