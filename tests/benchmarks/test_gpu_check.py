"""The GPU check's handling of its parts, with stand-ins for the benchmarks."""

from benchmarks import gpu_check, step
from benchmarks.gpu_check import PARTS, run_parts

WRITE_TABLE = "open(r'{output}/table.csv', 'w').write('Launcher,Speedup\\nDefault,4.2\\n')"


def test_run_parts_continues_after_failure_and_timeout():
    def make_part(code, time_weight=100):
        return PARTS["jobs"]._replace(arguments=["-S", "-c", code], time_weight=time_weight)

    parts = [
        make_part("import time; time.sleep(60)", 0.1),
        make_part("raise SystemExit(3)"),
        make_part(WRITE_TABLE),
    ]
    rows, has_failed = run_parts(parts, timeout=100)
    assert has_failed
    assert [row[1] for row in rows] == [
        "not measured: timed out after 1 s",
        "not measured: failed with status 3",
        "4.2",
    ]


def test_step_checks_read_step_table(monkeypatch):
    complete = {"eager_seconds": 0.06, "compiled_seconds": 0.02, "eager_bytes": 9e9, "compiled_bytes": 7e9}
    complete |= {"is_compiled": True, "busy_fraction": 0.93}
    results = iter([complete, complete | {"is_compiled": False}, {"eager_seconds": 0.06}, {}])
    format_row = step._format_speed_row
    monkeypatch.setattr(step, "measure_speeds", lambda cases, *_: [next(results) for _ in cases])
    monkeypatch.setattr(step, "_format_speed_row", lambda *entry, is_cuda: format_row(*entry, is_cuda=True))
    (table,) = step.run_benchmark(["--only=speed"])
    rows = [dict(zip(table.columns, row, strict=True)) for row in table.rows]
    cells = [check.read_result(rows) for check in PARTS["step"].checks]
    assert cells[:4] == ["3.00×", "7.0 GB, against 9.0 GB", "93%", "fell back to eager"]
    assert cells[6:] == ["not measured"] * 6
    assert {row["Step"]: row["Target"] for row in rows} == gpu_check.STEP_TARGETS


def test_main_marks_every_figure_without_gpu(monkeypatch, capsys):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    gpu_check.main([])
    assert capsys.readouterr().out.count("not measured") == sum(len(part.checks) for part in PARTS.values())
