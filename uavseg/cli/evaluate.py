"""``uavseg eval``."""

import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from uavseg.cli.export import ConfigDirOption, prepare_trusted_code
from uavseg.cli.predict import (
    DeviceOption,
    IgnoreOption,
    ModelArgument,
    ThresholdOption,
    TileOption,
    TrustedCodeOption,
    TtaOption,
)
from uavseg.errors import UserError

logger = logging.getLogger(__name__)


def evaluate(
    model: ModelArgument,
    root: Annotated[Path, typer.Option(metavar="DIR", help="The dataset's directory, as downloaded.")],
    dataset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The dataset's layout, such as uavid, drones or folder; antiuav for videos with boxes.",
            show_default="folder if DIR has a classes.csv, else the model's layout",
        ),
    ] = None,
    config_dir: ConfigDirOption = None,
    split: Annotated[str, typer.Option(help="train, val or test.")] = "val",
    json_output: Annotated[
        bool, typer.Option("--json", help="Print the scores as JSON, in fractions, with their protocol.")
    ] = False,
    output_directory: Annotated[
        Path | None,
        typer.Option(
            "--out",
            metavar="DIR",
            help="Also write scores.json, and with --dataset antiuav a plot of precision and recall.",
        ),
    ] = None,
    ignored_zones: IgnoreOption = None,
    device: DeviceOption = "auto",
    tile: TileOption = None,
    threshold: ThresholdOption = None,
    tta: TtaOption = None,
    trusted_code: TrustedCodeOption = None,
) -> None:
    """Score a model on labeled data: IoU and boundary F-score, or detection and tracking scores."""
    from uavseg.evaluation.scoring import infer_layout, score_split
    from uavseg.evaluation.summary import format_summary
    from uavseg.runs.composition import open_dataset
    from uavseg.runtime.segmenter import load_segmenter
    from uavseg.runtime.zones import IgnoredZones

    zones = IgnoredZones.parse_options(ignored_zones or ())
    trusted_code = prepare_trusted_code(trusted_code, config_dir)
    segmenter = load_segmenter(
        model, device=device, tile=tile, threshold=threshold, tta=tta, trusted_code=trusted_code
    )
    dataset = dataset or infer_layout(root, segmenter.info)
    if zones and dataset != "antiuav":
        raise UserError("--ignore applies only to sequences. Add --dataset antiuav, or remove --ignore.")
    # Anti-UAV sequences have boxes but no masks, so they have other metrics.
    if dataset == "antiuav":
        from uavseg.evaluation.sequences import score_sequences

        scores = score_sequences(segmenter, root, split, zones)
    else:
        index = open_dataset(dataset, root, config_dir, segmenter.info)
        scores = score_split(segmenter, index, split)
    for message in [*scores.get("overlap", ()), *scores.get("warnings", ())]:
        logger.warning(message)
    print(json.dumps(scores, indent=2, allow_nan=False) if json_output else format_summary(scores))
    if output_directory is not None:
        from uavseg.reports.score_files import write_scores

        for path in write_scores(scores, output_directory, [model, root]):
            logger.info(f"Wrote {path}")
