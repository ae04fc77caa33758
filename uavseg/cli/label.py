"""The ``uavseg label`` command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from uavseg.cli.predict import DeviceOption


class BoxFormat(StrEnum):
    """The values of ``--format``."""

    antiuav = "antiuav"
    voc = "voc"
    yolo = "yolo"
    coco = "coco"
    labelme = "labelme"
    cvat = "cvat"
    label_studio = "label_studio"


class PromptMode(StrEnum):
    """The values of ``--prompt``."""

    crops = "crops"
    frame = "frame"


class ModalityChoice(StrEnum):
    """The values of ``--modality``."""

    auto = "auto"
    infrared = "infrared"
    visible = "visible"


def label(
    root: Annotated[
        Path, typer.Argument(metavar="ROOT", help="The directory of videos or images and their annotations.")
    ],
    box_format: Annotated[
        BoxFormat, typer.Option("--format", case_sensitive=False, help="The format of the annotation files.")
    ],
    output_directory: Annotated[
        Path,
        typer.Option(
            "--out",
            metavar="DIR",
            help="A new directory, or one to resume. dataset=drones reads the default.",
        ),
    ] = Path("data/drones"),
    frame_stride: Annotated[
        int, typer.Option("--every", metavar="N", min=1, help="Label every Nth frame of each sequence.")
    ] = 1,
    classes: Annotated[
        list[str] | None,
        typer.Option(
            "--class", metavar="NAME", help="A class that is a drone, if there are several. Repeatable."
        ),
    ] = None,
    resplit: Annotated[
        bool, typer.Option("--resplit", help="Split by recording even if the source declares splits.")
    ] = False,
    keep_splits: Annotated[
        bool,
        typer.Option("--keep-splits", help="Keep the source's splits even if they share recordings."),
    ] = False,
    modality: Annotated[
        ModalityChoice,
        typer.Option(help="For frames whose path declares none. auto treats grayscale frames as infrared."),
    ] = ModalityChoice.auto,
    model: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="tiny, small, base-plus, large, a Hugging Face name, or a directory."
        ),
    ] = "facebook/sam2.1-hiera-tiny",
    prompt: Annotated[
        PromptMode, typer.Option(help="Upsampled crops, many per pass, or the whole frame as in the paper.")
    ] = PromptMode.crops,
    device: DeviceOption = "auto",
) -> None:
    """Convert boxes to masks with SAM2, and write a data set that is ready to train on."""
    from uavseg.labeling.pipeline import label_directory

    label_directory(
        root.expanduser(),
        box_format.value,
        output_directory.expanduser(),
        frame_stride=frame_stride,
        classes=classes or (),
        resplit=resplit,
        keep_splits=keep_splits,
        modality=modality.value,
        model=model,
        prompt=prompt.value,
        device=device,
    )
