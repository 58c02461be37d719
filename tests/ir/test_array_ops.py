import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fxflow.ir.array_ops import reorder_blocks


@given(
    st.lists(st.integers(0, 3), min_size=1, max_size=5),
    st.integers(1, 4),
    st.integers(0, 2),
    st.integers(1, 3),
)
def test_runs_are_reordered_like_single_elements(run_indices, run_length, offset, repeat_count):
    order = offset + (run_length * np.array(run_indices)[:, None] + np.arange(run_length)).ravel()
    block_size = 4 * run_length + offset
    x = np.arange(6 * block_size).reshape(2, -1)
    expected = [
        [block[i] for block in row.reshape(3, -1) for i in [*order] * repeat_count] for row in x
    ]
    assert reorder_blocks(x, block_size, order, repeat_count).tolist() == expected
