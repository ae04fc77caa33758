import os
from itertools import count

import pytest

from uavseg.utils.concurrency import map_threads, read_ahead, submit_ahead, write_behind


def test_submit_ahead_preserves_order_and_bounds_prefetching():
    items = iter(range(100))
    results = submit_ahead(lambda item: 2 * item, items, ahead=2)
    assert [next(results)[1].result() for _ in range(3)] == [0, 2, 4]
    assert next(items) == 5


def test_submit_ahead_continues_after_exception():
    futures = dict(submit_ahead(lambda item: 1 / item, [0, 1]))
    assert isinstance(futures[0].exception(), ZeroDivisionError)
    assert futures[1].result() == 1


def test_map_threads_preserves_order():
    assert list(map_threads(str, range(50))) == [str(item) for item in range(50)]


def test_map_threads_stops_consuming_items_after_exception(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    items = count()
    with pytest.raises(ZeroDivisionError):
        list(map_threads(lambda item: 1 / item, items))
    assert next(items) == 3


def test_read_ahead_yields_all_items():
    assert list(read_ahead(iter([0, 1, 2]))) == [0, 1, 2]


def test_write_behind_raises_exception_of_last_call():
    with pytest.raises(ZeroDivisionError), write_behind() as submit:
        submit(divmod, 1, 0)
