"""Runs the code blocks of the manual in order, on generated data and at a small budget.

Commands run in this process, and pages share a runs directory, so equal runs are trained once. A command that
needs worker processes, a device or a server, or that times a model for seconds, is only parsed and composed.
"""

import json
import re
import shlex
import shutil
import signal
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import typer
import yaml
from PIL import Image
from typer.testing import CliRunner

from tests.docs.manual import PAGES, PROJECT_DIRECTORY, read_code_blocks, read_page
from uavseg.cli.main import app

FILE_HEADER = re.compile(r"# File: (\S+)\n")
LIVE_SOURCE = re.compile(r"camera:\d|\w+://")
# Blocks that are not executed. Those in text and csv show directory layouts and file contents.
PARSERS = {"json": json.loads, "toml": tomllib.loads, "text": str, "csv": str}
# The runs for which the placeholders of the manual stand.
MODEL_OVERRIDES = {
    "runs/NAME": "dataset=folder dataset.root=my-data recipe=student_only",
    "runs/DETECTOR": "dataset=drones dataset.root=DRONES recipe=realtime",
    "runs/SITE": "dataset=geo dataset.root=my-site recipe=finetune",
}

TINY_BUDGET = [
    "budget=smoke",
    "budget.steps=2",
    "trainer.device=cpu",
    "trainer.winograd=false",
    "logger=none",
]
TINY_SCENES = ["dataset.train_scenes=4", "dataset.val_scenes=2", "dataset.size=96"]
# The network with the fewest layers, which is the fastest to export. MEKD needs a feature pyramid instead.
TINY_STUDENT = ["student=realtime", "student.width=8"]
TINY_MEKD = ["student=timm", "student.backbone=test_resnet", "student.width=16", "expert.width=20"]
TINY_THINDYUNET = ["student.width=8", "student.depth=2"]
TINY_DINOV2 = ["student=dinov2", "student.layers=[1]"]
NOT_MEKD = re.compile(r"recipe=|loss=|student=dinov2")


def quote_overrides(overrides):
    """Return overrides as the items of a teacher list."""
    return ",".join(f"'{override}'" for override in overrides)


def shrink_data(arguments):
    """Replace UAVid by the generated scenes in data/folder, and make synthetic data sets small."""
    arguments = [re.sub(r"^(dataset=)?uavid$", r"\1folder", argument) for argument in arguments]
    if "dataset=synthetic" in arguments:
        arguments += TINY_SCENES
    return arguments


def shrink_training(command, arguments):
    """Replace the budget and the networks by tiny ones, after checking that the named options exist."""
    replaced = [argument for argument in arguments if argument.startswith(("budget=", "student="))]
    for override in replaced:
        assert (PROJECT_DIRECTORY / "conf" / f"{override.replace('=', '/')}.yaml").exists(), override
    replaced += [argument for argument in arguments if argument.startswith("recipe.steps=")]
    shrunk = [argument for argument in arguments if argument not in replaced] + TINY_BUDGET

    if "student=custom" in arguments:
        return [*shrunk, "student=custom"]
    if "recipe=thindyunet" in arguments:
        return shrunk + TINY_THINDYUNET
    if "student=dinov2" in arguments:
        return shrunk + TINY_DINOV2
    # These networks are tiny already, and a planned table may vary the student's width.
    if {"recipe=realtime", "recipe=video", "--plan"}.intersection(arguments):
        return shrunk
    has_unlabeled_files = any(argument.startswith("dataset.unlabeled=") for argument in arguments)
    if has_unlabeled_files or ("recipe=foundation" in arguments and "loss=strong" not in arguments):
        shrunk.append(f"teacher=[{quote_overrides(TINY_DINOV2)}]")
    if "recipe=finetune" in arguments:
        shrunk.append("optimizer.backbone_lr_scale=1")  # The tiny student has no encoder.
    if command == "train" and not any(map(NOT_MEKD.match, arguments)):
        return shrunk + TINY_MEKD
    return shrunk + TINY_STUDENT


class ExampleRunner:
    """Executes the blocks of one page in the working directory."""

    def __init__(self, shared_directory, shared_runs, request):
        self.shared_directory = shared_directory
        self.request = request
        self.shared_runs = shared_runs

    def run_block(self, block):
        # Teacher lists occur in table files as well as in commands.
        text = block.text.replace("'student=resnet18'", quote_overrides(TINY_STUDENT))
        header = FILE_HEADER.match(text)
        if header:
            path = Path(header[1])
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        elif block.language == "python":
            self.run_python(text)
        elif block.language == "sh":
            for line in text.splitlines():
                self.run_shell_command(shlex.split(line, comments=True))
        else:
            PARSERS[block.language](text)

    def run_python(self, source):
        image = np.array(Image.open(min(Path("my-data/val/images").iterdir())))
        labels = np.asarray(Image.open(min(Path("my-data/val/masks").iterdir())))
        variables = {"image": image, "samples": [(image, labels)], "frames": [(0.0, image), (0.04, image)]}
        exec(self.resolve_models(source), variables)

    def run_shell_command(self, words):
        match words:
            case ["uavseg", command, *arguments]:
                self.run_uavseg(command, arguments)
            case ["make", target]:
                self.check_make_target(target, [])
            case ["make", target, assignment]:
                self.check_make_target(target, shlex.split(assignment.removeprefix("ARGS=")))
            case ["export", "PYTHONPATH=$PWD"]:
                self.request.getfixturevalue("monkeypatch").syspath_prepend(Path.cwd())
            case ["sqlite3", database, query]:
                self.run_uavseg("predict", ["runs/NAME", "photo.jpg", "--out", Path(database).parts[0]])
                with closing(sqlite3.connect(database)) as connection:
                    assert connection.execute(query).fetchall()
            case ["pip", "install", *requirements] | [_, "pip", "install", *requirements]:
                extras = tomllib.loads(read_page("pyproject.toml"))["project"]["optional-dependencies"]
                for names in re.findall(r"\.\[(.*?)\]", " ".join(requirements)):
                    assert set(names.split(",")) <= set(extras)
            case _:
                pytest.fail(f"tests/docs cannot run the command: {shlex.join(words)}")

    def resolve_models(self, text):
        """Replace the run placeholders in ``text`` by the directories of trained runs."""
        for placeholder, overrides in MODEL_OVERRIDES.items():
            if placeholder not in text:
                continue
            if placeholder not in self.shared_runs:
                output = self.invoke_command("train", overrides.split())
                self.shared_runs[placeholder] = re.findall(r"(\S+)/model\.safetensors", output)[-1]
            text = text.replace(placeholder, self.shared_runs[placeholder])
        return text

    def run_uavseg(self, command, arguments):
        if "-m" in arguments:
            self.compose_sweep([argument for argument in arguments if argument != "-m"])
        elif command in ("bench", "dashboard") or any(map(LIVE_SOURCE.match, arguments)):
            self.parse_command(command, arguments)
        else:
            self.invoke_command(command, list(map(self.resolve_models, arguments)))

    def invoke_command(self, command, arguments):
        """Run a command with small sizes, and return its standard output."""
        if command in ("train", "table"):
            arguments = shrink_training(command, shrink_data(arguments))
            arguments += [f"runs_dir={self.shared_directory / 'runs'}", self.cache_override]
        if command == "table":
            arguments = [*arguments, "seeds=[0]"]
        elif command == "runs":
            arguments = [str(Path(self.resolve_models("runs/NAME")).parent), *arguments]
        elif command == "check":
            arguments = [*shrink_data(arguments), self.cache_override]
        elif command == "label":
            sam_directory = self.request.getfixturevalue("tiny_sam_directory")
            arguments = [*arguments, "--every", "1", "--model", str(sam_directory)]
        elif command == "export" and "--int8" in arguments:
            # The models are untrained, so no loss of accuracy may reject the export.
            arguments = [*arguments, "--tiles", "2", "--max-loss", "1000"]
        result = CliRunner().invoke(app, [command, *arguments], catch_exceptions=False)
        assert result.exit_code == 0, f"uavseg {command} {shlex.join(arguments)}\n{result.output}"
        return result.stdout

    @property
    def cache_override(self):
        return f"cache_dir={self.shared_directory / 'cache'}"

    def parse_command(self, command, arguments):
        """Return the parsed parameters of a command without running it."""
        return typer.main.get_command(app).commands[command].make_context(command, list(arguments)).params

    def compose_overrides(self, overrides):
        self.request.getfixturevalue("compose_run")(*shrink_data(overrides), self.cache_override)

    def compose_sweep(self, overrides):
        """Compose the first job of a sweep."""
        overrides = [re.sub(r"(tag\(log,)?interval\(", "", override) for override in overrides]
        self.compose_overrides([override.partition(",")[0] for override in overrides])

    def check_make_target(self, target, arguments):
        """Check that a target exists. For a table, compose the arguments with its shared overrides."""
        table_name = "mekd/table6" if target == "tables" else target.replace("-", "/")
        table_path = PROJECT_DIRECTORY / "experiments" / f"{table_name}.yaml"
        if not table_path.exists():
            assert re.search(rf"^{target}:", read_page("Makefile"), re.MULTILINE), target
            if target == "bench" and arguments:
                assert (PROJECT_DIRECTORY / "benchmarks" / f"{arguments[0]}.py").exists(), arguments
            return
        self.parse_command("table", [table_name, *arguments])
        table = yaml.safe_load(table_path.read_text(encoding="utf-8"))
        overrides = [argument for argument in arguments if not argument.startswith(("--", "seeds="))]
        if not any(override.startswith("dataset=") for override in overrides):
            overrides.insert(0, f"dataset={table['datasets'][0]}")
        self.compose_overrides([*table.get("overrides", []), *overrides])


@pytest.fixture(scope="module")
def shared_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="module")
def shared_runs():
    """The directories of the runs of MODEL_OVERRIDES, by placeholder."""
    return {}


@pytest.fixture
def runner(
    example_inputs, shared_directory, shared_runs, train_jobs_in_process, tmp_path, monkeypatch, request
):
    shutil.copytree(example_inputs, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield ExampleRunner(shared_directory, shared_runs, request)
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if read_code_blocks(page)])
def test_page_examples_run(page, runner):
    for block in read_code_blocks(page):
        runner.run_block(block)
