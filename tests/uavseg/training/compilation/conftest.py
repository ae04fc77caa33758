import pytest

from tests.uavseg.training.compilation.helpers import MINIMAL_STUDENT
from uavseg.training.compilation.graph import CACHE_VARIABLE


@pytest.fixture(autouse=True)
def _isolate_cache_variable(monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, "")  # Records the value to restore, even if it is unset.
    monkeypatch.delenv(CACHE_VARIABLE)


@pytest.fixture(scope="session")
def minimal_overrides(tiny_overrides):
    """Like ``tiny_overrides``, without a student."""
    overrides = [override for override in tiny_overrides if not override.startswith("student")]
    return [*overrides, "budget.validation_images=1", "trainer.winograd=false"]


@pytest.fixture
def make_minimal_run(compose_run, minimal_overrides, tmp_path, disable_reports):
    def make(*overrides, student=MINIMAL_STUDENT, runs_dir="runs"):
        return compose_run(*minimal_overrides, *student, f"runs_dir={tmp_path / runs_dir}", *overrides)

    return make
