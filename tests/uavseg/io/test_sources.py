from pathlib import Path

import numpy as np
import pytest

from uavseg.errors import UserError
from uavseg.io.discovery import InputFile
from uavseg.io.naming import assign_output_names
from uavseg.io.sources import find_inputs


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("files", "sources", "expected_names"),
    [
        ("a/1.jpg a/b/1.PNG a/notes.txt a/._1.jpg", "a", "1 b/1"),
        ("a/1.5.jpg", "a/1.5.jpg a a/../a a/*", "1.5"),
        ("a/s1/1.jpg a/s2/1.jpg a/s2/2.png", "a/*/*.jpg", "s1/1 s2/1"),
        ("a/s1/1.jpg a/s2/b/1.jpg", "a/s*", "s1/1 s2/b/1"),
        ("a/1.jpg a/b/c/2.jpg", "**/*.jpg", "a/1 a/b/c/2"),
        ("a[1]/x[2].jpg", "a[1]/x[2].jpg", "x[2]"),
        ("a[1]/s/x.jpg a1/s/y.jpg", "a[1]/*/*.jpg", "s/x"),
        ("a1/x.jpg a2/y.jpg a3/z.jpg", "a[12]/*.jpg", "a1/x a2/y"),
        ("a/1.jpg a/2.jpg b/1.jpg", "a b", "a/1 2 b/1"),
        ("s1/images/1.jpg s2/images/1.jpg", "s1/images s2/images", "s1/images/1 s2/images/1"),
        ("a/1.jpg a/1.png", "a", "1.jpg 1.png"),
        ("a/1.jpg a/1.jpg.png a/1.png", "a", "1.jpg-2 1.jpg 1.png"),
        ("a/x.jpg b/X.jpg", "a b", "a/x b/X"),
    ],
)
def test_assign_output_names_uses_relative_paths(files, sources, expected_names):
    for file in map(Path, files.split()):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    names = assign_output_names(find_inputs(sources.split()))
    assert [name.as_posix() for name in names] == expected_names.split()


@pytest.mark.parametrize("seed", range(10))
def test_assign_output_names_returns_unique_relative_paths(seed):
    rng = np.random.default_rng(seed)
    inputs = {}
    for _ in range(60):
        base_directory, subdirectory = (Path(*rng.choice(["a", "A", "b"], rng.integers(3))) for _ in range(2))
        path = (
            base_directory
            / subdirectory
            / rng.choice(["x.jpg", "x.png", "X.jpg", "x.jpg.png", "x.jpg-2.png"])
        )
        inputs[path] = InputFile(path, base_directory)
    names = assign_output_names(list(inputs.values()))
    assert len({str(name).lower() for name in names}) == len(inputs)
    assert not any(name.is_absolute() or ".." in name.parts for name in names)


@pytest.mark.parametrize(
    ("source", "message"),
    [("missing", "does not exist"), ("empty", "no images"), ("*.jpg", "no images"), ("e*/..", "wildcard")],
)
def test_find_inputs_rejects_source_without_images(source, message):
    Path("empty").mkdir()
    with pytest.raises(UserError, match=message):
        find_inputs([source])
