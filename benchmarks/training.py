"""Training speed and memory of ``uavseg train``, against the baseline recipe.

The arguments are overrides, so that any recipe and student can be timed.
"""

from collections.abc import Iterator

from benchmarks.probe import DISTILLATION_STAGE, SINGLE_STAGE, WARMUP_STAGE, StageCost, measure_stages
from benchmarks.report import BenchmarkTable
from uavseg.utils.device import describe_hardware, format_dtype, select_device, select_fastest_dtype

DATASET_OVERRIDES = [
    "dataset=synthetic",
    "dataset.size=1024",
    "dataset.train_scenes=8",
    "dataset.val_scenes=1",
]
# The overrides of each budget, by its batch shape. At batch 16, the baseline exceeds most computers' memory.
CPU_BUDGETS = {"8 × 256²": ["budget=quick"], "2 × 512²": ["budget=full", "budget.batch=2"]}
GPU_BUDGETS = {"8 × 256²": ["budget=quick"], "16 × 512²": ["budget=full"]}
TARGETS = {SINGLE_STAGE: "2.5×", WARMUP_STAGE: "3×, ½ memory", DISTILLATION_STAGE: "3×, ½ memory"}


def compare_with_baseline(overrides: list[str], *, on_gpu: bool) -> Iterator[tuple[StageCost, StageCost]]:
    """Return an iterator over the costs of uavseg and of the baseline, stage by stage.

    Args:
        overrides: The recipe and the budget.
        on_gpu: Whether training runs on CUDA. The baseline then uses mixed precision, and otherwise float32.
    """
    steps = {"untimed_steps": 12, "timed_steps": 20} if on_gpu else {"untimed_steps": 2, "timed_steps": 3}
    precision = "trainer.precision=auto" if on_gpu else "trainer.precision=float32"
    uavseg_costs = measure_stages([*DATASET_OVERRIDES, *overrides], is_baseline=False, **steps)
    baseline_costs = measure_stages([*DATASET_OVERRIDES, *overrides, precision], is_baseline=True, **steps)
    return zip(uavseg_costs, baseline_costs, strict=True)


def run_benchmark(arguments: list[str]) -> Iterator[BenchmarkTable]:
    """Yield a table for the overrides in ``arguments``, or by default for student-only and MEKD training."""
    device = select_device()
    on_gpu = device.type == "cuda"
    recipes = [arguments] if arguments else [["recipe=student_only"], ["recipe=mekd"]]
    rows = []
    step_ratios = []
    for batch_shape, budget in (GPU_BUDGETS if on_gpu else CPU_BUDGETS).items():
        throughputs = {}
        for recipe in recipes:
            for uavseg_cost, baseline_cost in compare_with_baseline([*budget, *recipe], on_gpu=on_gpu):
                throughputs[uavseg_cost.name] = uavseg_cost.images_per_second
                rows.append(_format_row(batch_shape, uavseg_cost, baseline_cost))
        if SINGLE_STAGE in throughputs and DISTILLATION_STAGE in throughputs:
            ratio = throughputs[SINGLE_STAGE] / throughputs[DISTILLATION_STAGE]
            step_ratios.append(f"{ratio:.2f} at {batch_shape}")
    caption = ""
    if step_ratios:
        caption = (
            f"Time of a distillation step over a student-only step (target 2.2): {', '.join(step_ratios)}."
        )
    yield BenchmarkTable(
        "training",
        f"Training {' '.join(arguments) or 'STDC2-FPN'} in {format_dtype(select_fastest_dtype(device))}",
        describe_hardware(device),
        [
            "Stage",
            "Batch",
            "uavseg (images/s)",
            "Baseline (images/s)",
            "Speedup",
            "uavseg step memory (MiB)",
            "Baseline step memory (MiB)",
            "Time to first step (s)",
            "Target",
        ],
        rows,
        caption,
    )


def _format_row(batch_shape: str, uavseg_cost: StageCost, baseline_cost: StageCost) -> list[str]:
    return [
        uavseg_cost.name,
        batch_shape,
        f"{uavseg_cost.images_per_second:.2f}",
        f"{baseline_cost.images_per_second:.2f}",
        f"{uavseg_cost.images_per_second / baseline_cost.images_per_second:.2f}×",
        f"{uavseg_cost.peak_bytes / 2**20:.0f}",
        f"{baseline_cost.peak_bytes / 2**20:.0f}",
        f"{uavseg_cost.startup_seconds:.1f}",
        TARGETS[uavseg_cost.name],
    ]
