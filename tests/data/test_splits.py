import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from funnel.core.errors import InputError
from funnel.data.dataset import SPLITS, Secret
from funnel.data.readers.source import TEST, TRAIN, VALIDATION
from funnel.data.splits import make_splits

split_test_settings = settings(derandomize=True, deadline=None, max_examples=60)


def split_labels(labels, groups=None, source_splits=None, limit=None):
    labels = labels.reshape(len(labels), -1)
    secrets = [Secret("s", tuple(map(str, range(column.max() + 1)))) for column in labels.T]
    groups = np.arange(len(labels)) if groups is None else groups
    source_splits = np.full(len(labels), TRAIN) if source_splits is None else source_splits
    return make_splits(secrets, labels, groups, source_splits, limit)


@pytest.mark.parametrize(
    ("source_sizes", "expected"),
    [
        ((50_000, 0, 10_000), [43_000, 2_000, 5_000, 10_000]),
        ((1_000, 0, 0), [600, 100, 150, 150]),
        ((546, 78, 156), [429, 78, 117, 156]),  # training images extend a small validation split
        ((40_000, 7_000, 3_000), [40_000, 2_000, 5_000, 3_000]),
        ((700, 300, 0), [550, 120, 180, 150]),
    ],
)
def test_split_sizes_depend_on_the_source_splits(source_sizes, expected):
    source_splits = np.repeat([TRAIN, VALIDATION, TEST], source_sizes)
    splits = split_labels(np.arange(len(source_splits)) % 2, source_splits=source_splits)
    assert [len(splits[name]) for name in SPLITS] == expected
    assert (source_splits[splits["train"]] == TRAIN).all()
    assert set(np.flatnonzero(source_splits == TEST)) <= set(splits["test"])


@split_test_settings
@given(st.lists(st.integers(4, 300), min_size=2, max_size=6), st.none() | st.integers(8, 200))
def test_splits_are_stratified_disjoint_and_have_every_class(class_sizes, limit):
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    splits = split_labels(labels, limit=limit)
    rows = np.concatenate(list(splits.values()))
    target_size = min(limit or len(labels), len(labels))
    assert len(set(rows)) == len(rows)
    assert target_size - 4 <= len(rows) <= target_size + 4 * len(class_sizes)
    for name, split_rows in splits.items():
        class_counts = np.bincount(labels[split_rows], minlength=len(class_sizes))
        assert class_counts.min() >= 1
        assert class_counts == pytest.approx(
            np.array(class_sizes) * len(split_rows) / len(labels), abs=len(class_sizes) + 3
        )
        assert set(split_rows) <= set(split_labels(labels)[name])


@split_test_settings
@given(st.lists(st.integers(1, 30), min_size=24, max_size=80), st.integers(0, 100))
def test_each_group_is_in_one_split(group_sizes, seed):
    groups = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(group_sizes)), group_sizes))
    labels = np.column_stack([groups % 2, groups % 3])
    splits = split_labels(labels, groups)
    assert sorted(np.concatenate(list(splits.values()))) == list(range(len(groups)))
    assert sum(len(set(groups[rows])) for rows in splits.values()) == len(group_sizes)
    for rows in splits.values():
        assert [len(set(column)) for column in labels[rows].T] == [2, 3]


def test_prefix_of_a_split_is_a_random_sample_of_sorted_data():
    labels = np.repeat([0, 1], 2_000)
    for rows in split_labels(labels).values():
        assert labels[rows[:200]].mean() == pytest.approx(0.5, abs=0.1)


def test_class_that_is_unavailable_for_a_split_is_rejected():
    labels = np.repeat([0, 1], 20)
    with pytest.raises(InputError, match=r"class '1' of 's' has 20 image\(s\) in 3 group"):
        split_labels(labels, groups=np.r_[np.arange(20), 20 + np.arange(20) % 3])
    with pytest.raises(InputError, match=r"class '1' .* the test split"):
        split_labels(labels, source_splits=np.repeat([TEST, TRAIN], [5, 35]))
