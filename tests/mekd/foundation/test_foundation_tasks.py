"""The recipe as a user chooses it, with a DINOv2 of one layer."""

import av
import pytest
import torch

from mekd.foundation.crops import RepeatedCropDataset
from mekd.supervised import SupervisedTask
from uavseg.data.synthetic.aerial import draw_scene
from uavseg.data.unlabeled_frames import sample_unlabeled_frames
from uavseg.errors import RunInterruptedError, UserError
from uavseg.io.raster import read_image
from uavseg.runtime.normalization import normalize_images
from uavseg.sweeps.single_run import train_run
from uavseg.training.checkpoint import read_checkpoint
from uavseg.training.datamodule import build_train_loader
from uavseg.training.fit import build_task

TEACHER = ["student=dinov2", "student.layers=[1]", "student.width=8"]
RECIPE = ["recipe=foundation", f"teacher={TEACHER}".replace(" ", ""), "budget.steps=4"]
HALF_LABELED = "dataset.labeled_share=0.5"


def build_run_task(run):
    return build_task(run, run.prepare_data())


@pytest.fixture
def make_foundation_task(make_tiny_run, disable_reports):
    def make_task(*overrides):
        train_run((run := make_tiny_run(*RECIPE, *overrides)).teacher)
        return build_run_task(run).train()

    return make_task


def test_frozen_backbone_token_cache_matches_full_forward(make_tiny_run, monkeypatch):
    monkeypatch.setattr(RepeatedCropDataset, "POOL_SIZE", 2)
    task = build_run_task(make_tiny_run(*RECIPE).teacher).eval()
    backbone_calls = []
    task.student.backbone.register_forward_hook(lambda *_: backbone_calls.append(None))
    for step, batch in enumerate(build_train_loader(task, range(12))):
        task.step = step
        images = normalize_images(batch["image"], task.info)
        assert (
            task.losses(images, task.prepare_batch(batch)).compute_total()
            == SupervisedTask.losses(task, images, batch).compute_total()
        )
        assert len(task.token_cache) <= 2
    assert len(backbone_calls) - 12 == 4


def test_foundation_trains_teacher_first_and_resumes_exactly(make_tiny_run, disable_reports, stop_after):
    uninterrupted_run, interrupted_run = (
        make_tiny_run(*RECIPE, HALF_LABELED, runs_dir=directory) for directory in ("whole", "cut")
    )
    train_run(uninterrupted_run)
    stop_after(2)
    for _ in ("expert", "student"):
        with pytest.raises(RunInterruptedError):
            train_run(interrupted_run)
    train_run(interrupted_run)
    expected, actual = (
        read_checkpoint(run.checkpoint_file).state_dict for run in (uninterrupted_run, interrupted_run)
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert {name.partition(".")[0] for name in actual} == {"student"}
    assert interrupted_run.read_metrics()["unlabeled"] == {"files": 2, "frames": 2, "scored": 0}


def test_foundation_records_adaptation_to_val_as_overlap(make_tiny_run, disable_reports):
    train_run(run := make_tiny_run(*RECIPE, "dataset.unlabeled=val"))
    (sentence,) = run.read_metrics()["overlap"]
    assert "3 val images" in sentence
    assert run.teacher.read_metrics()["overlap"] == []


def write_video(path, images):
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", rate=1, width=96, height=96, gop_size=1, bit_rate=10**6)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())
    return f"dataset.unlabeled={path}"


def test_foundation_excludes_video_frames_matching_scored_images(
    make_foundation_task, make_tiny_run, tmp_path
):
    scored = read_image(make_tiny_run().dataset.index.get_split("val")[0].image)
    others = [draw_scene(96, seed)[0] for seed in (1, 2)]
    # The limit on pixels cuts a window from each frame, but whole frames are compared.
    video = write_video(tmp_path / "mixed.mp4", [others[0], scored, others[1]])
    task = make_foundation_task(video, "loss.footage.megapixels=0.005")
    all_frames = sample_unlabeled_frames(
        task.unlabeled.files, task.config.cache_dir, max_frames=3, megapixels=0.005
    )
    assert [frame.stored_image for frame in task.pseudo_labeled_frames] == all_frames[::2]
    assert "1 matching frame(s) were left out" in task.summarize_history({})["overlap"][0]
    with pytest.raises(UserError, match=r"Every frame sampled .*scored\.mp4"):
        make_foundation_task(write_video(tmp_path / "scored.mp4", [scored, scored])).describe_data()


def test_foundation_replaces_only_its_share_of_the_crops(make_foundation_task, make_tiny_run):
    task = make_foundation_task(HALF_LABELED, "budget.batch=4")
    supervised_task = build_run_task(
        make_tiny_run("recipe=foundation", "loss=strong", HALF_LABELED, "budget.batch=4")
    )
    batch, supervised_batch = (
        next(iter(build_train_loader(source_task, range(1)))) for source_task in (task, supervised_task)
    )
    is_equal = (batch["image"] == supervised_batch["image"]).flatten(1).all(dim=1)
    assert is_equal.tolist() == [False, False, False, True]
    assert torch.equal(batch["labels"][3], supervised_batch["labels"][3])


def test_foundation_distills_labeled_crops_without_unlabeled_frames(make_foundation_task):
    task = make_foundation_task("recipe=mekd", "expert=dinov2", "loss.distill.hard_regions=true")
    batch = next(iter(build_train_loader(task, range(1))))
    terms = task.losses(normalize_images(batch["image"], task.info), batch)
    assert terms.logged["loss/logit"] > 0 and 0 < terms.logged["train/gate"] < 1
    assert "dataset.unlabeled=DIR" in task.describe_data()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("loss.footage.share=0", "greater than 0"),
        ("loss.distill.feature=0.5", "stores no features"),
        ("loss=frozen", "needs student=dinov2"),
    ],
)
def test_foundation_refuses_invalid_settings(override, message, make_tiny_run):
    with pytest.raises(UserError, match=message):
        build_run_task(make_tiny_run(*RECIPE, override))
