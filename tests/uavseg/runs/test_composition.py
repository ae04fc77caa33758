import pytest

from uavseg.errors import UserError


@pytest.mark.parametrize(
    ("overrides", "expected_steps"),
    [
        # There are 4 train and 3 val images, and 2 crops in a batch.
        ("budget.epochs=5", 10),
        ("budget.epochs=5 trainer.accumulate_grad_batches=2", 5),
        ("budget.epochs=5 dataset.labeled_share=0.5", 5),
        ("budget.epochs=5 dataset.folds=7 dataset.fold=0", 15),
        ("budget.epochs=1.5 recipe=realtime", 3),
    ],
)
def test_epochs_name_run_of_equal_steps(make_tiny_run, overrides, expected_steps):
    epochs, *others = overrides.split()
    run = make_tiny_run(epochs, *others)
    assert run.key == make_tiny_run(f"budget.steps={expected_steps}", *others).key
    assert f"{expected_steps} steps ({epochs.partition('=')[2]} epochs) of" in run.config.describe_budget()


def test_teacher_steps_replace_inherited_epochs(make_tiny_run):
    run = make_tiny_run("budget.epochs=2", "loss=kd", "teacher=['recipe=student_only','budget.steps=7']")
    assert run.config.budget.steps == 4
    assert run.teacher.config.budget.steps == 7


@pytest.mark.parametrize(
    ("overrides", "message"),
    [("budget.epochs=2 budget.steps=12", "both set the run's length"), ("budget.epochs=0", "budget.epochs")],
)
def test_epochs_reject_invalid_length(make_tiny_run, overrides, message):
    with pytest.raises(UserError, match=message):
        make_tiny_run(*overrides.split())
