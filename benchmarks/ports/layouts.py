"""A rearrangement of state that several ports use."""

from __future__ import annotations

import numpy as np

from benchmarks.models.programs import Forest


def node_table(forest: Forest) -> tuple[np.ndarray, ...]:
    """Roots, then the left child, feature, split and value of every tree's nodes.

    A right child follows its sibling, and a leaf always goes left, to itself. So every walk may
    take the same number of steps, with no branch.
    """
    sizes = [len(tree.left) for tree in forest.trees]
    roots = np.cumsum([0, *sizes[:-1]])
    left, feature, split, value = (
        np.concatenate([getattr(tree, field) for tree in forest.trees])
        for field in ("left", "feature", "split", "value")
    )
    is_leaf = left == -1
    left = np.where(is_leaf, np.arange(len(left)), left + np.repeat(roots, sizes))
    indices = (it.astype(np.uint32) for it in (roots, left, feature))
    return *indices, np.where(is_leaf, np.inf, split), value
