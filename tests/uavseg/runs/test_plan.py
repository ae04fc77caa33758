"""The order and the sharing of stages."""

import json

from uavseg.runs.plan import TrainingPlan
from uavseg.runs.run import Run

TEACHER_OVERRIDE = "teacher=['student=stdc1','schedule=online']"


def mark_finished(run):
    run.initialize_directory()
    run.checkpoint_file.touch()
    run.model_file.touch()
    run.metrics_file.write_text(json.dumps({"format": 1}))


def test_waves_train_shared_warmup_first_and_once(make_tiny_run):
    full = make_tiny_run()
    online = make_tiny_run("schedule=online")
    student_only = make_tiny_run("recipe=student_only")
    plan = TrainingPlan([full, online, student_only, make_tiny_run()])
    assert [{stage.key for stage in wave} for wave in plan.waves] == [
        {full.warmup.key, student_only.key},
        {full.key, online.key},
    ]
    assert (plan.count_requested_steps(), plan.count_distinct_steps()) == (48, 33)
    mark_finished(full.warmup)
    mark_finished(full)
    assert [[stage.key for stage in wave] for wave in plan.waves] == [[online.key, student_only.key]]


def test_waves_train_one_teacher_before_all_seeds(make_tiny_run):
    first, second = (
        make_tiny_run("recipe=student_only", TEACHER_OVERRIDE, f"seed={seed}") for seed in (1, 2)
    )
    teacher = first.teacher
    assert (teacher.config.student.name, teacher.config.budget.steps) == ("stdc1", 12)
    assert first.config.teacher == str(teacher.model_file)
    assert [[stage.key for stage in wave] for wave in TrainingPlan([first, second]).waves] == [
        [teacher.warmup.key],
        [teacher.key],
        [first.key, second.key],
    ]
    assert (
        first.key
        != make_tiny_run("recipe=student_only", TEACHER_OVERRIDE.replace("stdc1", "stdc2"), "seed=1").key
    )


def test_waves_avoid_pairwise_comparisons(make_tiny_run, monkeypatch):
    run = make_tiny_run("recipe=student_only")
    comparisons = []
    runs = [Run(run.values | {"seed": seed}, run.dataset) for seed in range(100)]
    monkeypatch.setattr(Run, "__eq__", lambda first, second: comparisons.append(1) or first is second)
    assert [len(wave) for wave in TrainingPlan(runs).waves] == [100]
    assert len(comparisons) <= 100
