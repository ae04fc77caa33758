"""Two runs share a name exactly when they would give the same result."""

import copy
import json
import math

import pytest
import yaml
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from uavseg.runs.identity import flatten_settings, hash_settings, select_hashed_settings

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=30)
numbers = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
plain_values = st.none() | st.booleans() | numbers | st.text() | st.lists(numbers, max_size=3)
# Written out here, so that a setting which is wrongly left out of the name fails a test.
NEUTRAL_KEYS = (
    *(
        "data_dir",
        "runs_dir",
        "tables_dir",
        "cache_dir",
        "stale",
        "trusted_code",
        "logger.",
        "recipe.",
        "schemas.",
    ),
    *("budget.name", "budget.validations", "budget.downloads", "budget.epochs"),
    *(
        "trainer.workers",
        "trainer.log_every",
        "trainer.checkpoint_seconds",
        "trainer.winograd",
        "trainer.compile",
        "trainer.profiler",
    ),
)
FILES = ("student.init", "student.pretrained", "teacher")


@pytest.fixture(scope="module", params=["mekd", "thindyunet"])
def values(request, compose_run, tiny_overrides):
    return compose_run(*tiny_overrides, f"recipe={request.param}").values


def is_neutral(key):
    """The data set counts by its name and content."""
    return key.startswith((*NEUTRAL_KEYS, "dataset.")) != (key in ("trainer.device", "dataset.name"))


def compute_key(values, *, data="data", warmup=False):
    return hash_settings(select_hashed_settings(values, data, warmup=warmup))


def apply_changes(values, changes):
    values = copy.deepcopy(values)
    for key, value in changes.items():
        *groups, last = key.split(".")
        group_values = values
        for group in groups:
            group_values = group_values[group]
        group_values[last] = value
    return values


@seeded
@given(st.data())
def test_neutral_settings_never_change_the_key(values, data):
    keys = st.sampled_from(sorted(filter(is_neutral, flatten_settings(values))))
    other = apply_changes(values, data.draw(st.dictionaries(keys, plain_values, min_size=1)))
    assert (compute_key(other), compute_key(other, warmup=True)) == (
        compute_key(values),
        compute_key(values, warmup=True),
    )


@settings(seeded, max_examples=15)
@given(plain_values)
def test_other_settings_change_the_key_and_distill_settings_keep_the_warmup(values, new):
    default_key = compute_key(values)
    warmup = compute_key(values, warmup=True)
    for key, old in flatten_settings(values).items():
        is_close = all(isinstance(value, int | float) for value in (old, new)) and math.isclose(old, new)
        is_still_disabled = key.startswith("augmentation.") and old is None and new == 0
        if not (is_neutral(key) or key in FILES or old == new or is_close or is_still_disabled):
            other = apply_changes(values, {key: new})
            assert compute_key(other) != default_key, key
            assert (compute_key(other, warmup=True) == warmup) == (".distill." in key), key


@seeded
@given(st.randoms(use_true_random=False), numbers)
def test_key_ignores_order_and_serialization(values, random, number):
    def shuffle_keys(node):
        if not isinstance(node, dict):
            return node
        return {key: shuffle_keys(node[key]) for key in random.sample(list(node), len(node))}

    values = apply_changes(values, {"schedule.learning_rate": number})
    copies = shuffle_keys(values), json.loads(json.dumps(values)), yaml.safe_load(yaml.safe_dump(values))
    assert set(map(compute_key, copies)) == {compute_key(values)}


@seeded
@given(st.integers(1, 999), st.integers(1, 999))
def test_key_ignores_number_spelling(values, numerator, denominator):
    def compute_keys(*spellings):
        return {compute_key(apply_changes(values, {"schedule.warmup": spelling})) for spelling in spellings}

    assert len(compute_keys(numerator, float(numerator))) == 1
    assume(numerator % denominator)
    assert len(compute_keys(numerator / denominator, numerator * (1 / denominator))) == 1


@seeded
@given(st.text(), st.text())
def test_key_depends_on_data_and_stage(values, first, second):
    assume(first != second)
    compute_keys = {
        compute_key(values, data=data, warmup=warmup) for data in (first, second) for warmup in (False, True)
    }
    assert len(compute_keys) == 4


@settings(seeded, max_examples=15)
@given(st.sampled_from(FILES), st.binary(max_size=2), st.binary(max_size=2))
def test_file_is_hashed_by_content(values, tmp_path_factory, key, first, second):
    def hash_with_file(content):
        (file := tmp_path_factory.mktemp("weights") / "model.safetensors").write_bytes(content)
        return compute_key(apply_changes(values, {key: str(file)}))

    assert hash_with_file(first) == hash_with_file(first) != compute_key(values)
    assert (hash_with_file(first) == hash_with_file(second)) == (first == second)
