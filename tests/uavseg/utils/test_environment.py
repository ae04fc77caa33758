import os

import pytest

from uavseg.utils.environment import override_environment


def test_override_environment_restores_variables_after_exception(monkeypatch):
    monkeypatch.setenv("UAVSEG_TEST_EXISTING", "old")
    monkeypatch.delenv("UAVSEG_TEST_NEW", raising=False)
    with pytest.raises(RuntimeError), override_environment(UAVSEG_TEST_EXISTING="1", UAVSEG_TEST_NEW="2"):
        assert os.environ["UAVSEG_TEST_EXISTING"] == "1"
        assert os.environ["UAVSEG_TEST_NEW"] == "2"
        raise RuntimeError
    assert os.environ["UAVSEG_TEST_EXISTING"] == "old"
    assert "UAVSEG_TEST_NEW" not in os.environ
