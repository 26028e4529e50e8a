"""Keeps the copies of an image in one split. An attacker who is calibrated on memorised images finds nothing."""

from collections.abc import Sequence

import numpy as np

from funnel.core.errors import InputError
from funnel.data.dataset import Secret
from funnel.data.readers.source import Indices
from funnel.data.splits import make_splits

# Of the held-out images. Fewer cannot move a metric, so they leave the splits and the fingerprint as they are.
MAX_DUPLICATE_FRACTION = 0.01


def has_duplicates_across_splits(splits: dict[str, Indices], image_ids: Indices) -> bool:
    """Return whether enough held-out images have a copy in another split to distort an audit."""
    split_indices = np.repeat(np.arange(len(splits)), [len(rows) for rows in splits.values()])
    split_counts = np.bincount(np.unique(image_ids * len(splits) + split_indices) // len(splits))
    is_held_out = split_indices != list(splits).index("train")
    return bool((split_counts[image_ids[is_held_out]] > 1).mean() > MAX_DUPLICATE_FRACTION)


def regroup_duplicates(
    splits: dict[str, Indices],
    image_ids: Indices,
    secrets: Sequence[Secret],
    labels: Indices,
    groups: Indices,
    source_splits: Indices,
) -> tuple[dict[str, Indices], Indices]:
    """Return new splits of the same rows, and new `groups` in which the copies of an image are in one group.

    A group that the source's own splits divide stays only in the last of them: test, validation or train.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows = np.concatenate(list(splits.values()))
    node_count = 2 * len(groups)  # the groups, and then the image IDs
    edges = coo_array((np.ones(len(rows)), (groups[rows], len(groups) + image_ids)), shape=(node_count, node_count))
    merged_groups = connected_components(edges, directed=False)[1][groups].astype(np.int64)
    last_split = np.zeros(node_count, np.int64)
    np.maximum.at(last_split, merged_groups[rows], source_splits[rows])
    rows = np.sort(rows[source_splits[rows] == last_split[merged_groups[rows]]])
    consecutive_groups = np.unique(merged_groups[rows], return_inverse=True)[1]
    try:
        new_splits = make_splits(secrets, labels[rows], consecutive_groups, source_splits[rows])
    except InputError as error:
        raise InputError(f"{error} The copies of an image count as one group.") from None
    return {name: rows[indices] for name, indices in new_splits.items()}, merged_groups
