import pytest

from tests.golden.measurements import find_differences, golden_environment, measure_component
from tests.golden.values import read_values


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("golden")


@pytest.mark.parametrize("component", read_values())
def test_component_gives_its_recorded_values(component, directory):
    with golden_environment(directory):
        actual = measure_component(component)
    assert find_differences(actual, read_values()[component]) == [], "Results changed. Run make lock."
