"""``uavseg predict``."""

import re
from pathlib import Path
from typing import Annotated

import typer

from uavseg.errors import UserError
from uavseg.predict.jobs import DEFAULT_MIN_PIXELS, PolygonFormat

ModelArgument = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL",
        help="A model.safetensors, an exported .onnx or .xml, a run directory, or drone-video.",
    ),
]
DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
TileOption = Annotated[
    int | None,
    typer.Option(
        help="The tile size in pixels, a multiple of 32. Smaller tiles need less memory.",
        show_default="the model's setting",
    ),
]
ThresholdOption = Annotated[
    float | None,
    typer.Option(
        help="Drone models: the probability that a pixel or a track must exceed.",
        show_default="the model's setting",
    ),
]
TtaOption = Annotated[
    bool | None,
    typer.Option(
        "--tta/--no-tta",
        help="Average each frame with its mirror image, which runs the network twice.",
        show_default="the model's setting",
    ),
]
IgnoreOption = Annotated[
    list[str] | None,
    typer.Option(
        "--ignore",
        metavar="X,Y,W,H",
        help="Drone models: ignore detections whose center is in this rectangle, or in the polygon "
        "X1,Y1,X2,Y2,X3,Y3,..., in pixels from the top left corner. Repeat it for several zones.",
    ),
]
TrustedCodeOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PATH",
        help="The dotted path of your own network, such as my_net.Net, which the model file may then import.",
    ),
]


def predict(
    model: ModelArgument,
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help="Images, videos, GeoTIFFs, directories, quoted globs, camera:N, or a stream: "
            "rtsp://HOST/PATH, or env:NAME for a URL in that environment variable.",
        ),
    ],
    output_directory: Annotated[
        Path,
        typer.Option(
            "--out",
            metavar="DIR",
            help="Receives masks/, areas.csv and report.html; for drone models, also detections.jsonl, "
            "tracks.csv and mot/.",
        ),
    ],
    overlay: Annotated[
        bool,
        typer.Option("--overlay", help="Also draw the masks or tracks over the source, in DIR/overlays."),
    ] = False,
    masks: Annotated[bool, typer.Option(help="Write a mask for every frame.")] = True,
    polygons: Annotated[
        PolygonFormat | None,
        typer.Option(help="Also write the polygons of each image and map, in DIR/polygons."),
    ] = None,
    min_area: Annotated[
        float | None,
        typer.Option(
            metavar="M2",
            help="Merge polygons of fewer square meters into their largest neighbor.",
            show_default=f"{DEFAULT_MIN_PIXELS} pixels",
        ),
    ] = None,
    confidence: Annotated[
        bool,
        typer.Option(
            "--confidence", help="Also write the probability of each pixel's class, in DIR/confidence."
        ),
    ] = False,
    gsd: Annotated[
        float | None,
        typer.Option(
            metavar="METERS",
            help="The ground size of a pixel, for sources without a georeference. It gives areas in square "
            "meters, and resamples to the model's resolution.",
        ),
    ] = None,
    bands: Annotated[
        str | None,
        typer.Option(
            metavar="R,G,B",
            help="The bands to use as red, green and blue, numbered from 1; or one gray band.",
            show_default="from the file's metadata",
        ),
    ] = None,
    submission: Annotated[
        bool, typer.Option("--submission", help="Also pack DIR/submission.zip for UAVid's server.")
    ] = False,
    every: Annotated[
        int, typer.Option(min=1, metavar="N", help="Predict every Nth frame of a video file.")
    ] = 1,
    max_frames: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Stop each video, camera or stream after N frames.")
    ] = None,
    reconnect_timeout: Annotated[
        float,
        typer.Option(
            "--reconnect",
            min=0,
            metavar="SECONDS",
            help="How long to retry a disconnected stream; inf for no limit.",
        ),
    ] = 60,
    ignored_zones: IgnoreOption = None,
    device: DeviceOption = "auto",
    tile: TileOption = None,
    threshold: ThresholdOption = None,
    tta: TtaOption = None,
    trusted_code: TrustedCodeOption = None,
) -> None:
    """Segment images, videos, GeoTIFFs or a live stream."""
    from uavseg.io.sources import find_sources
    from uavseg.predict.command import predict_sources
    from uavseg.predict.identity import describe_model
    from uavseg.predict.jobs import PredictionOptions
    from uavseg.runtime.segmenter import load_segmenter
    from uavseg.runtime.zones import IgnoredZones

    zones = IgnoredZones.parse_options(ignored_zones or ())
    band_numbers = None if bands is None else _parse_bands(bands)
    inputs, live_url = find_sources(sources)
    segmenter = load_segmenter(
        model, device=device, tile=tile, threshold=threshold, tta=tta, trusted_code=trusted_code or ()
    )
    options = PredictionOptions(
        describe_model(model, segmenter),
        masks,
        overlay,
        every,
        max_frames,
        confidence=confidence,
        polygons=polygons,
        min_area=min_area,
        gsd=gsd,
        bands=band_numbers,
        zones=zones,
    )
    predict_sources(
        segmenter,
        inputs,
        live_url,
        output_directory,
        options,
        submission=submission,
        reconnect_timeout=reconnect_timeout,
    )


def _parse_bands(text: str) -> tuple[int, ...]:
    numbers = text.split(",")
    if len(numbers) not in (1, 3) or not all(re.fullmatch(r" *[1-9][0-9]* *", number) for number in numbers):
        raise UserError(f"--bands is '{text}'. Give three band numbers from 1, such as 3,2,1, or one number.")
    return tuple(map(int, numbers))
