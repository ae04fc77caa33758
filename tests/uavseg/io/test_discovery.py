from uavseg.io.discovery import find_images


def test_find_images_ignores_suffix_case_and_skips_hidden_files(tmp_path):
    for name in ("b.JPG", "a/c.png", "a/._c.png", ".DS_Store", "__MACOSX/d.png", ".git/e.png", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_images(tmp_path) == [tmp_path / "a/c.png", tmp_path / "b.JPG"]


def test_find_images_follows_links_except_to_ancestors(tmp_path):
    for name in ("images", "external", "masks"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.png").touch()
    for name, target in {"more": "external", "loop": "images", "up": "."}.items():
        (tmp_path / "images" / name).symlink_to(tmp_path / target)
    assert find_images(tmp_path / "images") == [tmp_path / "images/a.png", tmp_path / "images/more/a.png"]
