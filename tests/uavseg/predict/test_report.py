"""The report page, the printed totals and the position columns of ``areas.csv``."""

import base64
import io
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

import lxml.html
import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.uavseg.predict.helpers import (
    DRONE_MODEL,
    GEOREFERENCE,
    draw_scene,
    read_areas,
    write_geotiff,
    write_image,
    write_video,
)
from uavseg.io.manifest import open_manifest
from uavseg.predict.previews import MapSampler


def read_page():
    return lxml.html.fromstring(Path("out/report.html").read_text())


def read_table(index):
    rows = read_page().findall(".//tbody")[index]
    return [[cell.text_content().strip() for cell in row] for row in rows]


def write_photo(name):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {1: "S", 2: (33, 51, 36), 3: "E", 4: (151, 12, 54)}
    Image.fromarray(draw_scene()).save(name, exif=exif)


def test_report_and_totals_match_areas(run_predict):
    write_geotiff(draw_scene(), "<b>#1.tif", **GEOREFERENCE)
    write_video("b.mov", timestamps=range(2))
    write_photo("c.png")
    result = run_predict(". --out out --gsd 1")
    rows = [row for row in read_areas() if row["class"] == "red"]
    pixel_count = sum(int(row["pixels"]) for row in rows)
    area = sum(float(row["square_metres"]) for row in rows)
    share = f"{100 * area / (49 * 75 * 3.01):.2f}"
    assert result.stdout.splitlines()[1].split() == ["red", f"{pixel_count:,}", share, f"{area:,.2f}"]
    assert read_table(0)[0][:4] == ["red", f"{area:,.2f}", f"{pixel_count:,}", share]
    assert [(row[0], row[4]) for row in read_table(1)] == [
        ("<b>#1.tif", ""),
        ("b.mov (2 frames)", ""),
        ("c.png", "-33.86000000, 151.21500000"),
    ]
    links = read_page().xpath("//a/@href")
    assert len(links) == 3
    assert all(Path("out", unquote(link)).exists() for link in links)
    uris = read_page().xpath("//img/@src")
    assert len(uris) == 3
    for uri in uris:
        preview = np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.split(",")[1]))))
        assert preview[24, [16, 50, -59, -25]].argmax(axis=1).tolist() == [0, 1, 0, 1]


def test_report_covers_directory_and_totals_cover_command(run_predict):
    for name in ("a.png", "b.png", "c.png"):
        write_image(name)
    first_totals = run_predict("a.png --out out").stdout
    assert run_predict("c.png --out out", **DRONE_MODEL).exit_code == 0
    Path("damaged.png").touch()
    assert run_predict("b.png damaged.png --out out").stdout == first_totals
    assert [row[0] for row in read_table(1)] == ["a.png", "b.png"]
    assert "omits 1 source" in read_page().text_content()
    page = Path("out/report.html").read_bytes()
    assert run_predict("a.png --out out").stdout == first_totals
    assert Path("out/report.html").read_bytes() == page


def test_report_size_is_bounded(run_predict, monkeypatch):
    monkeypatch.setattr("uavseg.predict.report.MAX_LISTED_SOURCES", 5)
    for index in range(26):
        write_image(f"day{index % 2}/{index}.png")
    for directory in ("day0", "day1"):
        assert run_predict(f"{directory} --out out").exit_code == 0
    assert (len(read_page().xpath("//img")), len(read_table(1))) == (12, 5)
    assert sum(int(row[1].replace(",", "")) for row in read_table(0)) == 26 * 49 * 75


def test_report_preserves_user_file(run_predict):
    write_image("a.png")
    Path("report.html").write_text("user")
    assert "report-2.html" in run_predict("a.png --out .").output
    assert Path("report.html").read_text() == "user"


@pytest.mark.parametrize("is_edited", [False, True])
def test_predict_upgrades_directory_without_position_columns(run_predict, is_edited):
    write_image("a.png")
    assert run_predict("a.png --out out").exit_code == 0
    original_rows = read_areas()
    with open_manifest(Path("out")) as manifest:
        manifest.convert_records(
            "areas.csv", lambda lines: lines.replace(b",latitude,longitude", b"").replace(b",,\n", b"\n")
        )
        manifest.commit()
    with closing(sqlite3.connect("out/.uavseg/manifest.sqlite")) as connection:
        connection.execute("DROP TABLE attachments")
    write_photo("b.png")
    if is_edited:
        Path("out/areas.csv").write_text("user\n")
        assert "areas.csv was edited" in str(run_predict("b.png --out out").exception)
        Path("out/areas.csv").unlink()
    assert run_predict("b.png --out out").exit_code == 0
    assert read_areas()[:3] == original_rows
    assert {(float(row["latitude"]), float(row["longitude"])) for row in read_areas()[3:]} == {
        (-33.86, 151.215)
    }
    assert [row[0] for row in read_table(1)] == ["a.png", "b.png"]


def test_map_sampler_is_independent_of_windows(monkeypatch):
    monkeypatch.setattr("uavseg.predict.previews.PREVIEW_SIZE", 9)
    image = draw_scene()
    previews = set()
    for width in (75, 11):
        sampler = MapSampler(image.shape[:2])
        for left in range(0, 75, width):
            window = np.s_[0:49, left : min(left + width, 75)]
            sampler.add_window(window, image[window], image[window].argmin(axis=2))
        previews.add(sampler.encode_preview(DRONE_MODEL["classes"]))
    assert len(previews) == 1
