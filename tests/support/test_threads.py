import threading
from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fxflow.support.threads import map_in_threads


@given(st.lists(st.integers(), max_size=20), st.integers(1, 4))
def test_results_keep_the_order_of_the_items(items, jobs):
    assert list(map_in_threads(str, items, jobs)) == list(map(str, items))


def test_tasks_run_concurrently():
    barrier = threading.Barrier(2, timeout=30)
    assert sorted(map_in_threads(lambda _: barrier.wait(), range(2), jobs=2)) == [0, 1]


def test_only_a_few_items_are_read_ahead():
    items = count()
    assert list(islice(map_in_threads(abs, items, jobs=2), 5)) == [0, 1, 2, 3, 4]
    assert next(items) == 7


def test_tasks_inherit_the_error_state_and_propagate_exceptions():
    results = map_in_threads(np.reciprocal, [1.0, 0.0], jobs=2)
    with np.errstate(divide="raise"):
        assert next(results) == 1
        with pytest.raises(FloatingPointError):
            next(results)
