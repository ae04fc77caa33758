import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import uavseg
from uavseg.cli.main import app
from uavseg.evaluation.scoring import score_split

PROBE_MODULE = """
import torch
from mekd.module import MEKDTask

class StateSavingTask(MEKDTask):
    def on_train_batch_end(self, *_):
        state = {
            key: value
            for key, value in self.state_dict().items()
            if "memories" in key or key.endswith("threshold")
        }
        torch.save(state, f"rank{self.global_rank}.pt")
"""


@pytest.mark.slow
@pytest.mark.usefixtures("preload_libraries")
def test_ddp_synchronizes_state_and_scores_each_frame_once(
    tiny_overrides, make_tiny_run, tmp_path, monkeypatch
):
    (tmp_path / "probe.py").write_text(PROBE_MODULE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    overrides = [
        "trainer=ddp",
        "schedule=direct",
        "budget.batch=4",
        "loss.task=probe.StateSavingTask",
        "loss.experts.prototype_min_pixels=1",
    ]
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, ["train", *tiny_overrides, "-m", *overrides], catch_exceptions=False)
    assert result.exit_code == 0 and "val mIoU" in result.stderr, result.stderr
    assert "Warning" not in result.stderr.replace("Warning: No scored label of val", "")

    rank0_state, rank1_state = (torch.load(tmp_path / f"rank{rank}.pt") for rank in range(2))
    assert sum(name.endswith("threshold") for name in rank0_state) == 2 < len(rank0_state)
    for name, value in rank0_state.items():
        assert value.any(), name
        assert torch.equal(value, rank1_state[name]), name

    run = make_tiny_run(*overrides)
    assert len(run.dataset.index.splits["val"]) == 3
    segmenter = uavseg.load(run.model_file, device="cpu")
    single_process_confusion = score_split(segmenter, run.dataset.index, "val")["confusion"]
    distributed_confusion = np.array(run.read_metrics()["val"]["confusion"])
    assert (distributed_confusion.sum(axis=1) == np.sum(single_process_confusion, axis=1)).all()
    # A loaded model has its BatchNorm folded, which can change the class of a pixel with tied logits.
    assert np.abs(distributed_confusion - single_process_confusion).sum() <= 4
