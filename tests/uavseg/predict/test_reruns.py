"""A second command in the same output directory."""

import os
import shutil
import subprocess
import sys
from contextlib import chdir
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import rasterio
from PIL import Image, PngImagePlugin

from tests.uavseg.predict.helpers import (
    DRONE_MODEL,
    draw_scene,
    list_files,
    read_areas,
    read_detections,
    write_image,
    write_video,
)
from uavseg.io.manifest import OutputManifest
from uavseg.io.signatures import SIGNATURE, has_legacy_signature
from uavseg.io.video import VideoReader
from uavseg.io.video_writer import write_video as open_video


def read_files(directory="out"):
    return {name: Path(directory, name).read_bytes() for name in list_files(directory)}


def write_geotiff(path):
    transform = rasterio.Affine(0.5, 0, 500000, 0, -0.5, 5000000)
    with rasterio.open(path, "w", "GTiff", 75, 49, 3, "EPSG:32633", transform, "uint8") as file:
        file.write(draw_scene().transpose(2, 0, 1))


def test_sources_with_same_name_get_separate_results(run_predict):
    for day, frame_count in (("monday", 3), ("tuesday", 2)):
        write_image(f"{day}/DJI_0001.png")
        write_video(f"{day}/visible.mov", timestamps=range(frame_count))
    for day in ("monday", "tuesday", "monday", "tuesday"):
        assert run_predict(f"{day} --out out").exit_code == 0
    frames = [f"visible/00000{frame_index}.png" for frame_index in range(3)]
    tuesday_masks = ["tuesday/DJI_0001.png", *(f"tuesday/{frame}" for frame in frames[:2])]
    assert list_files("out/masks") == ["DJI_0001.png", *tuesday_masks, *frames]
    assert len(read_areas()) == 3 * 7


def test_changed_content_is_a_new_source(run_predict):
    Path("card").mkdir()
    for frame_index in (0, 3):
        Image.fromarray(draw_scene(frame_index)).save("card/a.png")
        assert run_predict("card --out out", **DRONE_MODEL).exit_code == 0
    assert list_files("out/masks") == ["a.png", "card/a.png"]
    assert [(line["source"], line["boxes"][0][0]) for line in read_detections()] == [
        ("card/a.png", 8),
        (str(Path("card/a.png").resolve()), 20),
    ]


def test_source_is_predicted_once_via_any_path(run_predict, engine):
    write_image("in/a.png")
    Path("link.png").symlink_to("in/a.png")
    for source in ("in/a.png", Path("in").resolve(), "link.png"):
        assert run_predict(f"{source} --out out").exit_code == 0
        os.utime("in/a.png")
    assert (engine.tile_count, len(read_areas()), list_files("out/masks")) == (1, 3, ["a.png"])


def test_rerun_replaces_only_listed_files(run_predict):
    write_video("a.mov")
    assert run_predict("a.mov --out out --overlay", **DRONE_MODEL).exit_code == 0
    Path("out/masks/a/notes.txt").write_text("user")
    assert run_predict("a.mov --out out --every 4", **DRONE_MODEL).exit_code == 0
    assert list_files("out/masks/a") == ["000000.png", "000004.png", "notes.txt"]
    assert [line["frame"] for line in read_detections()] == [0, 4]
    assert not Path("out/overlays/a.mp4").exists()


def test_rerun_with_fewer_outputs_deletes_none(run_predict):
    write_image("a.png")
    for options in ("", "--overlay --no-masks", "--no-masks"):
        assert run_predict(f"a.png --out out {options}").exit_code == 0
    assert list_files("out") == ["areas.csv", "masks/a.png", "overlays/a.jpg", "report.html"]


@pytest.fixture
def interrupt_after(engine, monkeypatch):
    """Return a function that makes the engine raise ``KeyboardInterrupt`` once, after some tiles."""

    def schedule_interrupt(tile_count):
        original_call = type(engine).__call__
        engine.tile_count = 0

        def call_or_interrupt(self, tiles):
            if self.tile_count == tile_count:
                self.tile_count += 1
                raise KeyboardInterrupt
            return original_call(self, tiles)

        monkeypatch.setattr(type(engine), "__call__", call_or_interrupt)

    return schedule_interrupt


def test_interrupted_rerun_preserves_previous_results(run_predict, interrupt_after):
    write_video("a.mov")
    assert run_predict("a.mov --out out --overlay", **DRONE_MODEL).exit_code == 0
    original_files = read_files()
    interrupt_after(2)
    assert run_predict("a.mov --out out --overlay --threshold 0.7", **DRONE_MODEL).exit_code != 0
    assert read_files() == original_files
    assert list_files("out/.uavseg") == []
    assert [path.name for path in Path("out/.uavseg").iterdir()] == ["manifest.sqlite"]


def test_rerun_completes_interrupted_video(run_predict, interrupt_after):
    write_video("a.mov")
    interrupt_after(4)
    assert run_predict("a.mov --out out --overlay").exit_code != 0
    assert (
        len(list(VideoReader(Path("out/overlays/a.mp4")).read_frames()))
        == len(list_files("out/masks/a"))
        == 4
    )
    assert run_predict("a.mov --out out --overlay").exit_code == 0
    assert (VideoReader(Path("out/overlays/a.mp4")).frame_count, len(read_areas())) == (6, 18)


def test_overlay_is_playable_after_each_commit(run_predict, monkeypatch):
    frame_counts = []

    def commit_and_count_frames(manifest, _):
        manifest.commit()
        with av.open("out/overlays/a.mp4") as container:
            frame_counts.append(sum(1 for _ in container.decode(video=0)))

    write_video("a.mov")
    monkeypatch.setattr(OutputManifest, "commit_if_due", commit_and_count_frames)
    assert run_predict("a.mov --out out --overlay").exit_code == 0
    assert frame_counts[-1] >= 5
    assert frame_counts == sorted(frame_counts)


@pytest.mark.parametrize("options", ["", "--tile 96"])
def test_overlay_keeps_sample_aspect_ratio(run_predict, options):
    with open_video(Path("a.mp4"), Fraction(25), Fraction(4, 3)) as writer:
        writer.write_frame(draw_scene(), 0)
    for arguments in ("", options):
        assert run_predict(f"a.mp4 --out out --overlay {arguments}").exit_code == 0
    assert VideoReader(Path("out/overlays/a.mp4")).sample_aspect_ratio == Fraction(4, 3)


def test_rerun_preserves_edited_geotiff_and_deletes_overviews(run_predict):
    for name in ("a.tif", "b.tif"):
        write_geotiff(name)
    assert run_predict("a.tif b.tif --out out").exit_code == 0
    with rasterio.open("out/masks/a.tif", "r+", ignore_cog_layout_break=True) as mask:
        mask.write(np.full((1, 49, 75), 2, np.uint8))
    Path("out/masks/b.tif.ovr").write_bytes(b"old pixels")
    edited_content = Path("out/masks/a.tif").read_bytes()
    assert "Kept as edited" in run_predict("a.tif --out out").output
    result = run_predict("a.tif b.tif --out out --tile 96")
    assert "a.tif was edited" in result.output
    assert "1 of 2" in str(result.exception)
    assert Path("out/masks/a.tif").read_bytes() == edited_content
    assert list_files("out/masks") == ["a.tif", "a.tif.aux.xml", "b.tif", "b.tif.aux.xml"]


def test_rerun_repairs_records_unless_edited(run_predict):
    write_video("a.mov")
    write_image("b.png")
    assert run_predict("a.mov --out out", **DRONE_MODEL).exit_code == 0
    original_files = read_files()
    os.truncate("out/detections.jsonl", len(original_files["detections.jsonl"]) - 20)
    Path("out/areas.csv").unlink()
    assert run_predict("a.mov --out out", **DRONE_MODEL).exit_code == 0
    assert read_files() == original_files
    edited_content = original_files["areas.csv"].replace(b"drone", b"user")
    Path("out/areas.csv").write_bytes(edited_content)
    assert "areas.csv was edited" in str(run_predict("b.png --out out", **DRONE_MODEL).exception)
    assert read_files() == original_files | {"areas.csv": edited_content}


def convert_to_released_layout():
    """Remove the manifest, and sign each mask as releases up to 0.2 did."""
    shutil.rmtree("out/.uavseg")
    shutil.rmtree("out/mot", ignore_errors=True)
    Path("out/tracks.csv").unlink(missing_ok=True)
    for path in [Path("out/report.html"), *Path("out/masks").rglob("*.aux.xml")]:
        path.unlink()
    lines = Path("out/areas.csv").read_text().splitlines()
    Path("out/areas.csv").write_text("".join(line.rsplit(",", 2)[0] + "\n" for line in lines))
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Software", SIGNATURE)
    for path in Path("out/masks").rglob("*.png"):
        with Image.open(path) as mask:
            mask.copy().save(path, pnginfo=metadata)
    for path in Path("out/masks").rglob("*.tif"):
        with rasterio.open(path, "r+", ignore_cog_layout_break=True) as mask:
            mask.update_tags(TIFFTAG_SOFTWARE=SIGNATURE)


def test_rerun_adopts_released_directory(run_predict):
    write_image("monday/a.png")
    write_image("tuesday/a.png")
    write_video("monday/b.mov")
    assert run_predict("monday --out out", **DRONE_MODEL).exit_code == 0
    original_areas = read_files()["areas.csv"]
    convert_to_released_layout()
    os.truncate("out/detections.jsonl", Path("out/detections.jsonl").stat().st_size - 20)
    original_files = read_files()
    assert run_predict("tuesday --out out", **DRONE_MODEL).exit_code == 0
    assert read_files()["masks/a.png"] == original_files["masks/a.png"]
    assert read_files()["areas.csv"].startswith(original_areas)
    assert run_predict("monday --out out --every 4", **DRONE_MODEL).exit_code == 0
    assert list_files("out/masks") == ["a.png", "b/000000.png", "b/000004.png", "tuesday/a.png"]
    assert [line["source"] for line in read_detections()] == [
        "tuesday/a.png",
        "monday/a.png",
        *["monday/b.mov"] * 2,
    ]


def test_adoption_preserves_edited_geotiff(run_predict):
    write_geotiff("a.tif")
    assert run_predict("a.tif --out out").exit_code == 0
    convert_to_released_layout()
    with rasterio.open("out/masks/a.tif", "r+") as mask:
        mask.write(np.full((1, 49, 75), 2, np.uint8))
    with Path("out/masks/a.tif").open("ab") as file:
        file.write(bytes(10_000))  # In a large GeoTIFF, the tags are far from both ends.
    assert has_legacy_signature(Path("out/masks/a.tif"))
    original_masks = read_files("out/masks")
    original_areas = read_areas()
    assert "a.tif was edited" in run_predict("a.tif --out out").output
    assert read_files("out/masks") == original_masks
    assert read_areas() == [row | {"latitude": "", "longitude": ""} for row in original_areas]


@pytest.mark.usefixtures("preload_libraries")
def test_concurrent_commands_keep_all_records(scene_model, tmp_path):
    with chdir(tmp_path):
        for name in ("a.mov", "b.mov"):
            write_video(name, timestamps=range(10))
        command = [sys.executable, "-m", "uavseg", "predict", scene_model, "--out", "out"]
        processes = [
            subprocess.Popen([*command, name], stderr=subprocess.DEVNULL) for name in ("a.mov", "b.mov")
        ]
        assert [process.wait(120) for process in processes] == [0, 0]
        assert sorted(
            (row["source"], int(row["frame"])) for row in read_areas() if row["class"] == "road"
        ) == [(name, frame) for name in ("a.mov", "b.mov") for frame in range(10)]
