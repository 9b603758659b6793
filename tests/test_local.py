import numpy as np
import pytest

from mmgen import local


@pytest.mark.parametrize(
    ("length", "chunk"), [(1, 1), (2, 1), (3, 16), (32, 16), (33, 50), (301, 50)]
)
def test_each_example_is_mapped_once_and_a_few_are_not_padded_to_many(length, chunk):
    """On two devices."""
    chunks = []

    def scaled(scale, keys, x):
        chunks.append(len(x))
        return scale * x

    x = np.arange(length, dtype=np.float32)
    mapped = local.map_examples(scaled, cpu_batch=50)
    np.testing.assert_array_equal(mapped(local.placed(3.0), 0, x), 3 * x)
    assert chunks == [chunk]
