"""The note below a result table: the conditions under which its numbers were measured."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from uavseg.reports.protocol import describe_protocol_options, get_dataset_title
from uavseg.runs.run import Run
from uavseg.tables.definition import TableDefinition
from uavseg.tables.expansion import TableEntry
from uavseg.tables.results import EFFICIENCY_KEY, MetricsByRow


def build_caption(
    definition: TableDefinition,
    entries: Sequence[TableEntry],
    metrics_by_row: MetricsByRow,
    *,
    shows_published: bool,
    omits_published: bool,
) -> str:
    """Describe the data, protocol, budget, networks and caveats of a table on one dataset.

    Args:
        definition: The table's definition.
        entries: Its runs on that dataset, finished or not.
        metrics_by_row: The metrics of the finished runs.
        shows_published: Whether the table has columns of published values.
        omits_published: Whether published values are omitted because the dataset is incomplete.
    """
    runs = [entry.run for entry in entries]
    finished_entries = [entry for entry in entries if entry.run.is_finished]
    pairing = "seed" if entries[0].fold is None else "fold"
    sentences = [
        _describe_dataset(entries[0]),
        _describe_by_row(finished_entries, lambda entry: entry.run.list_caveats()),
        _describe_scoring(definition, metrics_by_row),
        f"Budget: {_join_unique(run.config.describe_budget() for run in runs)}.",
        _describe_by_row(entries, _list_protocol_options),
        _describe_students(runs),
        _describe_teachers(runs),
        _describe_precisions(finished_entries),
        _describe_stale_runs(finished_entries),
        _describe_efficiency(metrics_by_row),
        _describe_replicates(entries),
        f'Δ is the difference from "{definition.reference_name}", paired by {pairing}.',
        "Best in bold, second best underlined.",
    ]
    if shows_published:
        sentences.append("Published values are the paper's, for its whole data set, student and budget.")
    if omits_published:
        sentences.append("Published values are left out, as these are not the paper's whole splits.")
    sentences.append(definition.note)
    return " ".join(filter(None, sentences))


def _join_unique(texts: Iterable[str], separator: str = "; ") -> str:
    return separator.join(dict.fromkeys(texts))


def _describe_dataset(entry: TableEntry) -> str:
    splits = entry.run.dataset.index.splits
    split_sizes = ", ".join(f"{len(samples)} {split}" for split, samples in splits.items())
    fold = entry.run.config.dataset.fold
    scope = "" if fold is None else f" in fold {fold}"
    return f"Data: {get_dataset_title(entry.run.config)} ({split_sizes} images{scope})."


def _list_protocol_options(entry: TableEntry) -> list[str]:
    return describe_protocol_options(entry.run.config, is_one_fold=entry.fold is None)


def _describe_by_row(entries: Sequence[TableEntry], list_sentences: Callable[[TableEntry], list[str]]) -> str:
    """State each sentence once, with the affected rows unless it applies to every run."""
    rows_by_sentence = defaultdict(list)
    for entry in entries:
        for sentence in list_sentences(entry):
            rows_by_sentence[sentence].append(entry.row)
    return " ".join(
        sentence if len(rows) == len(entries) else f"{_join_unique(rows, ', ')}: {sentence}"
        for sentence, rows in rows_by_sentence.items()
    )


def _describe_scoring(definition: TableDefinition, metrics_by_row: MetricsByRow) -> str:
    splits = definition.splits
    if not splits and definition.per_class:
        splits = [definition.main_split]
    checkpoints = [
        metrics["protocol"]["checkpoint"]
        for row_metrics in metrics_by_row.values()
        for metrics in row_metrics.values()
    ]
    if not splits or not checkpoints:
        return ""
    return f"Scored on {' and '.join(splits)} with the {_join_unique(checkpoints, ' or ')} checkpoint."


def _describe_students(runs: Sequence[Run]) -> str:
    names_by_initialization = defaultdict(list)
    for run in runs:
        names_by_initialization[run.initial_weights].append(run.config.student.name)
    students = _join_unique(
        f"{_join_unique(names, ', ')} from {initialization} weights"
        for initialization, names in names_by_initialization.items()
    )
    return f"Student: {students}."


def _describe_teachers(runs: Sequence[Run]) -> str:
    teachers = _join_unique(run.teacher.config.student.name for run in runs if run.teacher is not None)
    return f"Teacher: {teachers}." if teachers else ""


def _describe_precisions(finished_entries: Sequence[TableEntry]) -> str:
    """Name the training precision. If the runs differ, list the runs that used each."""
    runs_by_precision = defaultdict(list)
    for entry in finished_entries:
        segments = entry.run.read_record()["segments"]
        precisions = [segment["precision"] for segment in segments if segment["stage"] != "teacher"]
        precisions.append(entry.run.read_metrics().get("hardware", {}).get("precision"))
        if precision := _join_unique(filter(None, precisions), " and "):
            runs_by_precision[precision].append(f"{entry.row} {entry.replicate}")
    if len(runs_by_precision) <= 1:
        return _join_unique(f"Trained in {precision}." for precision in runs_by_precision)
    groups = (f"{precision} for {_join_unique(runs, ', ')}" for precision, runs in runs_by_precision.items())
    return f"Trained in different precisions: {_join_unique(groups)}."


def _describe_stale_runs(finished_entries: Sequence[TableEntry]) -> str:
    stale_count = sum(
        bool(entry.run.explain_stale_training() or entry.run.explain_stale_scores())
        for entry in finished_entries
    )
    if not stale_count:
        return ""
    return f"{stale_count} of the runs come from other code than the installed (stale=reuse)."


def _describe_efficiency(metrics_by_row: MetricsByRow) -> str:
    measurements = [
        metrics[EFFICIENCY_KEY]
        for row_metrics in metrics_by_row.values()
        for metrics in row_metrics.values()
        if EFFICIENCY_KEY in metrics
    ]
    if not measurements:
        return ""
    conditions = _join_unique(
        "{side}×{side} on {hardware}, with uavseg {version}".format_map(measurement)
        for measurement in measurements
    )
    counted_operations = _join_unique(measurement["counted"] for measurement in measurements)
    return f"Cost of one float32 input of {conditions}, after a warm-up. {counted_operations}"


def _describe_replicates(entries: Sequence[TableEntry]) -> str:
    seeds = list(dict.fromkeys(str(entry.replicate.seed) for entry in entries))
    if entries[0].fold is not None:
        fold_score = (
            f"with seed {seeds[0]}" if len(seeds) == 1 else f"each averaged over seeds {', '.join(seeds)}"
        )
        return f"Mean ± standard deviation over the folds, {fold_score}."
    if len(seeds) == 1:
        return f"Seed {seeds[0]} alone, so a difference may be noise."
    return f"Mean ± standard deviation over seeds {', '.join(seeds)}."
