"""The caching loader against Hydra's own."""

import pytest
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.global_hydra import GlobalHydra
from hydra.types import RunMode
from omegaconf import OmegaConf

from uavseg.config.registry import find_schemas
from uavseg.runs.composition import open_configs


@pytest.mark.parametrize(
    "overrides",
    [
        ["seed=3", "dataset=synthetic", "loss={dice: 0.2}", "~dataset.labeled_share", "+loss.x=[1, {a: 2}]"],
        ["dataset=synthetic", "callbacks=[ema]", "student=stdc1", "student=unet", "seed=1", "seed=2"],
    ],
)
def test_caching_loader_matches_hydra(overrides):
    with open_configs():
        loader = GlobalHydra.instance().config_loader()
        arguments = ("config", overrides, RunMode.RUN)
        expected = ConfigLoaderImpl(loader.get_search_path()).load_configuration(*arguments)
        loader.load_configuration(*arguments).budget.crop = 7  # Must not reach the next composition.
        actual = loader.load_configuration(*arguments)
    assert OmegaConf.to_yaml(actual) == OmegaConf.to_yaml(expected)
    assert list(find_schemas(actual)) == list(find_schemas(expected))
    assert OmegaConf.is_struct(actual)
