"""The interface of ``Layout``, and the search for the data set root."""

import shutil

import pytest

from tests.datasets import open_layout
from uavseg.data.layouts import Layout
from uavseg.data.layouts.folder import Folder
from uavseg.errors import UserError
from uavseg.runs.composition import open_dataset
from uavseg.runs.datasets import index_dataset


def test_unknown_layout_lists_choices(tmp_path):
    with pytest.raises(UserError, match="aeroscapes, antiuav, drones, folder"):
        open_dataset("uavidd", tmp_path)


def test_find_dataset_root_rejects_several_matches(scene_root, tmp_path):
    shutil.copytree(scene_root, tmp_path / "second")
    with pytest.raises(UserError, match="several data sets"):
        open_layout("folder", tmp_path)


def test_layout_applies_class_sets(scene_root):
    assert Folder(name="folder", root=scene_root, small=["car"]).build_index().classes.small == ("car",)
    with pytest.raises(UserError, match=r"dataset\.rare names 'cars'.*soil, roof, car"):
        Folder(name="folder", root=scene_root, rare=["cars"]).build_index()


@pytest.mark.parametrize(
    ("old_name", "new_name"),
    [
        ("expected", "expected_structure"),
        ("find_top", "find_dataset_root"),
        ("holds_data", "is_dataset_root"),
        ("index", "build_index"),
        ("is_whole", "has_published_size"),
        ("not_found", "build_not_found_error"),
    ],
)
def test_layout_rejects_old_member_name(old_name, new_name):
    members = {old_name: lambda self: None}
    with pytest.raises(TypeError, match=f"CustomLayout.*Rename {old_name} to {new_name}"):
        type("CustomLayout", (Folder,), members)
    mixin = type("Mixin", (), members)
    with pytest.raises(TypeError, match=new_name):
        type("CustomLayout", (mixin, Folder), {})


def test_build_dataset_index_reports_old_member_name(tmp_path, monkeypatch):
    source = (
        "from uavseg.data.layouts.base import Layout\nclass Old(Layout):\n    def holds_data(self): ...\n"
    )
    (tmp_path / "old_layout.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match="Rename holds_data to is_dataset_root"):
        index_dataset({"_target_": "old_layout.Old", "name": "old", "root": str(tmp_path)})


def test_layout_requires_abstract_methods(tmp_path):
    with pytest.raises(TypeError, match=r"find_samples.*is_dataset_root.*read_classes"):
        Layout(name="custom", root=tmp_path)
