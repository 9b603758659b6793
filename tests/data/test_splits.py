import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmgen.data.dataset import Source, Split
from mmgen.data.splits import Selection, select
from mmgen.errors import UserError


def sorted_source(counts, classes=None):
    y = np.repeat(np.arange(len(counts)), counts)
    return Source(Split(np.arange(len(y))[:, None], y), None, classes or tuple(range(len(counts))))


@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.integers(0, 20))
def test_splits_of_sorted_data_are_disjoint_complete_and_proportional(counts, validation_size):
    counts = np.array([50, *counts])
    data = select(sorted_source(counts), Selection("", validation_size=validation_size))
    rows = np.concatenate([split.x for split in (data.train, data.validation, data.test)])
    assert sorted(rows.ravel()) == list(range(counts.sum()))
    assert len(data.validation.y) == validation_size
    assert set(data.train.y) == set(range(len(counts)))
    assert abs(np.mean(data.test.y == 0) - 50 / counts.sum()) < 0.2


def test_train_size_covers_every_class_and_leaves_the_test_set_alone():
    source = sorted_source([100, 2, 100])
    few, everything = select(source, Selection("", train_size=3)), select(source, Selection(""))
    assert sorted(few.train.y) == [0, 1, 2]
    np.testing.assert_array_equal(few.test.x, everything.test.x)
    assert few.fingerprint != everything.fingerprint


@pytest.mark.parametrize("wanted", [("owl", "cat"), ("2", "0")])
def test_classes_are_chosen_by_name_or_number_and_renumbered(wanted):
    data = select(sorted_source([10, 10, 10], ("cat", "dog", "owl")), Selection("", wanted))
    assert data.classes == ("cat", "owl")
    np.testing.assert_array_equal(data.train.y, data.train.x[:, 0] // 20)


@pytest.mark.parametrize(
    "options", [{"train_size": 1}, {"train_size": 99}, {"validation_size": 16}, {"classes": ("7",)}]
)
def test_an_impossible_choice_names_its_flag(options):
    with pytest.raises(UserError, match=f"--{next(iter(options))}"):
        select(sorted_source([10, 10]), Selection("", **options))
