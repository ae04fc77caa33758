"""A stateful test of ``predict`` under any sequence of reruns, edits, kills and full disks.

A fault is injected at the Nth change to the file system. A kill is simulated by a snapshot at that moment,
including any unfinished SQLite transaction, which then replaces the directory.
"""

import csv
import errno
import os
import shutil
import sqlite3
import tempfile
import threading
from collections import Counter
from contextlib import closing, suppress
from fractions import Fraction
from itertools import count
from pathlib import Path
from unittest.mock import patch

import av
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from PIL import Image

from uavseg.errors import UserError
from uavseg.io.bundles import publish_bundle
from uavseg.io.manifest import MANIFEST_FILE, OutputManifest, SourceResult, open_manifest
from uavseg.io.sources import find_inputs
from uavseg.io.video_writer import write_video
from uavseg.predict.command import predict_sources
from uavseg.predict.jobs import PredictionOptions
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.segmenter import Segmenter
from uavseg.structures import Classes

SOURCES = ["monday/a.png", "tuesday/a.png", "monday/v.mp4", "tuesday/v.mp4"]
FRAME_COUNT = 4
MODEL_INFO = ModelInfo("unused", {}, Classes(("zero", "one", "two"), ((0, 0, 0),) * 3), "folder")
REQUESTS = st.fixed_dictionaries(
    {
        "sources": st.lists(st.sampled_from(SOURCES), min_size=1, max_size=3, unique=True),
        "model": st.integers(0, 2),
        "every": st.integers(1, 2),
        "overlays": st.booleans(),
    }
)


class ConstantEngine:
    """Predicts the model's index as the class of every pixel, so that a mask identifies its model."""

    precision = "float32"
    batch_pixels = 2**20

    def __init__(self, model):
        self.model = model

    def __call__(self, tiles):
        return np.broadcast_to(np.eye(3, dtype=np.float32)[self.model, :, None, None], (1, 3, 8, 8))


def get_width(source):
    """Return a width that is unique to ``source``, so that a mask identifies its source."""
    return 20 + 2 * SOURCES.index(source)


def get_source(width):
    return SOURCES[(width - 20) // 2]


def get_expected_result(request, source):
    """Return the model and the frame numbers of the masks that a complete run writes."""
    frame_numbers = (0,) if source.endswith(".png") else tuple(range(0, FRAME_COUNT, request["every"]))
    return request["model"], frame_numbers


class OutputDirectoryMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp()).resolve()
        self.output_directory = self.root / "out"
        for source in SOURCES:
            path = self.root / source
            image = np.zeros((32, get_width(source), 3), np.uint8)
            path.parent.mkdir(exist_ok=True)
            if path.suffix == ".png":
                Image.fromarray(image).save(path)
                continue
            with write_video(path, Fraction(25)) as writer:
                for number in range(FRAME_COUNT):
                    writer.write_frame(image, number / 25)
        self.user_files = {}
        # For each source, its allowed (model, frame numbers). None allows any partial result.
        self.allowed_results = {source: {None} for source in SOURCES}

    def teardown(self):
        shutil.rmtree(self.root)

    def run_predict(self, sources, model, every, overlays):
        inputs = find_inputs([str(self.root / source) for source in sources])
        options = PredictionOptions({"model": model}, overlays=overlays, every=every)
        predict_sources(
            Segmenter(ConstantEngine(model), MODEL_INFO), inputs, None, self.output_directory, options
        )

    def run_with_fault(self, request, fault, fault_index=0):
        """Run a command, with ``fault`` at one of its renames, deletions and flushes."""
        call_indexes = count()
        succeeded = False

        def inject_fault(function):
            def call_with_fault(*arguments, **options):
                if next(call_indexes) == fault_index and fault:
                    fault()
                return function(*arguments, **options)

            return call_with_fault

        wrappers = {name: inject_fault(getattr(os, name)) for name in ("replace", "fsync", "unlink")}
        with (
            patch.multiple(os, **wrappers),
            # Commit after each frame, as a slow model would.
            patch.object(OutputManifest, "commit_if_due", lambda manifest, *_: manifest.commit()),
            suppress(UserError),
        ):
            self.run_predict(**request)
            succeeded = fault is None
        for source in request["sources"]:
            if succeeded:
                self.allowed_results[source].clear()
            self.allowed_results[source].add(get_expected_result(request, source))
        assert succeeded or fault or self.user_files

    @rule(request=REQUESTS)
    def run_without_fault(self, request):
        self.run_with_fault(request, fault=None)

    @rule(request=REQUESTS, fault_index=st.integers(0, 25))
    def run_with_full_disk(self, request, fault_index):
        def raise_disk_full():
            raise OSError(errno.ENOSPC, "No space left on device")

        self.run_with_fault(request, raise_disk_full, fault_index)

    @rule(request=REQUESTS, fault_index=st.integers(0, 60))
    def run_with_kill(self, request, fault_index):
        snapshot = self.root / "snapshot"
        self.run_with_fault(request, lambda: shutil.copytree(self.output_directory, snapshot), fault_index)
        if snapshot.exists():
            shutil.rmtree(self.output_directory)
            snapshot.rename(self.output_directory)

    @rule(requests=st.lists(REQUESTS, min_size=2, max_size=2))
    def run_concurrently(self, requests):
        def run_request(request):
            with suppress(UserError):
                self.run_predict(**request)

        threads = [threading.Thread(target=run_request, args=[request]) for request in requests]
        with patch("uavseg.io.database.POLL_SECONDS", 0.005):
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        for request in requests:
            for source in request["sources"]:
                self.allowed_results[source].add(get_expected_result(request, source))

    @rule(index=st.integers(0, 20))
    def edit_mask(self, index):
        if masks := sorted(self.output_directory.glob("masks/**/*.png")):
            path = masks[index % len(masks)]
            path.write_bytes(path.read_bytes() + b"edited")
            self.user_files[path] = path.read_bytes()

    @rule(name=st.sampled_from(["masks/v/notes.txt", "overlays/a.jpg", "overlays/v.mp4"]))
    def add_user_file(self, name):
        path = self.output_directory / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"user content")
            self.user_files[path] = b"user content"

    @invariant()
    def check_results_are_consistent(self):
        with open_manifest(self.output_directory):  # Completes an interrupted commit, like the next command.
            pass
        assert {path: path.read_bytes() for path in self.user_files} == self.user_files
        assert all(
            path.name.startswith("manifest.sqlite") for path in self.output_directory.glob(".uavseg/*")
        )
        masks = {source: {} for source in SOURCES}
        for path in self.output_directory.glob("masks/**/*.png"):
            mask = np.asarray(Image.open(path))
            model_by_frame = masks[get_source(mask.shape[1])]
            frame = int(path.stem) if path.stem.isdecimal() else 0
            assert frame not in model_by_frame
            model_by_frame[frame] = int(mask[0, 0])
        areas_file = self.output_directory / "areas.csv"
        text = areas_file.read_text() if areas_file.exists() else ""
        rows = [row for row in csv.DictReader(text.splitlines()) if row["pixels"] != "0"]
        for source, model_by_frame in masks.items():
            recorded = [
                (int(row["frame"]), MODEL_INFO.classes.names.index(row["class"]))
                for row in rows
                if row["source"].endswith(source)
            ]
            assert recorded == sorted(model_by_frame.items())
            assert len(set(model_by_frame.values())) <= 1
            result = (next(iter(model_by_frame.values()), None), tuple(sorted(model_by_frame)))
            assert result in self.allowed_results[source] or None in self.allowed_results[source]
        for path in set(self.output_directory.glob("overlays/**/*.mp4")) - self.user_files.keys():
            with av.open(path) as container:
                source = get_source(container.streams.video[0].codec_context.width)
                assert len(masks[source]) - sum(1 for _ in container.decode(video=0)) in (0, 1)


TestOutputDirectory = OutputDirectoryMachine.TestCase
TestOutputDirectory.settings = settings(
    max_examples=int(os.environ.get("UAVSEG_TEST_EXAMPLES", "30")),
    stateful_step_count=10,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def publish_table(directory, source, content):
    with open_manifest(directory) as manifest:
        return publish_bundle(manifest, SourceResult("table", source, "t"), {".md": content, ".csv": content})


def test_publish_bundle_replaces_only_unedited_files_of_same_source(tmp_path):
    (tmp_path / "t.csv").write_bytes(b"user content")
    assert [publish_table(tmp_path, source, b"1") for source in "aba"] == ["t-2", "t-3", "t-2"]
    (tmp_path / "t-2.md").write_bytes(b"edited")
    assert [publish_table(tmp_path, "a", content) for content in (b"2", b"3")] == ["t-4", "t-4"]
    contents = Counter(path.read_bytes() for path in tmp_path.glob("t*"))
    assert contents == {b"user content": 1, b"edited": 1, b"1": 3, b"3": 2}
    for path in tmp_path.glob("t-3.*"):
        path.unlink()
    assert publish_table(tmp_path, "c", b"4") == "t-3"


def test_commit_backs_up_concurrently_edited_file(tmp_path):
    publish_table(tmp_path, "a", b"old")
    with open_manifest(tmp_path) as manifest:
        (previous_result,) = manifest.find_results("table")
        manifest.write_file(
            manifest.begin_result(SourceResult("table", "a", "t"), replaces=previous_result), "t.md", b"new"
        )
        (tmp_path / "t.md").write_bytes(b"edited")
        manifest.commit()
    assert {path.name: path.read_bytes() for path in tmp_path.glob("t*")} == {
        "t.md": b"new",
        "t-kept.md": b"edited",
    }


def test_commit_rejects_path_outside_directory(tmp_path):
    (tmp_path / "outside.md").write_bytes(b"old")
    publish_table(tmp_path / "out", "a", b"old")
    with closing(sqlite3.connect(tmp_path / "out" / MANIFEST_FILE)) as connection, connection:
        connection.execute("UPDATE files SET path = ? WHERE path = ?", (b"../outside.md", b"t.md"))
    (tmp_path / "out/t.md").unlink()
    with pytest.raises(UserError, match="outside its directory"):
        publish_table(tmp_path / "out", "a", b"new")
    assert (tmp_path / "outside.md").read_bytes() == b"old"


def test_open_manifest_rejects_corrupt_or_newer_database(tmp_path):
    publish_table(tmp_path, "a", b"old")
    with closing(sqlite3.connect(tmp_path / MANIFEST_FILE)) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(UserError, match="has format 99"):
        publish_table(tmp_path, "a", b"new")
    (tmp_path / MANIFEST_FILE).write_bytes(b"not a database" * 100)
    with pytest.raises(UserError, match=r"manifest\.sqlite is damaged"):
        publish_table(tmp_path, "a", b"new")
    assert (tmp_path / "t.md").read_bytes() == b"old"
