"""Checks of loaded indices that compiled code follows without checking them."""

from __future__ import annotations

import gc
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from fusionkit.errors import ModelFileError

_LEAF = -1  # What scikit-learn stores as the children of a leaf.
_COMPRESSED_FORMATS = ("csr", "csc", "bsr")


def check_sparse(matrix: Any) -> None:
    try:
        matrix.check_format(full_check=True)
    except ValueError as error:
        raise ModelFileError(f"it holds a damaged sparse matrix: {error}.") from None
    # scipy skips this when the last pointer is 0.
    if (np.diff(matrix.indptr) < 0).any():
        raise ModelFileError("it holds a damaged sparse matrix: its pointers decrease.")


def check_indices(loaded: Any) -> None:
    """Check every decision tree and compressed sparse matrix inside an object."""
    from sklearn.ensemble._forest import BaseForest
    from sklearn.ensemble._gb import BaseGradientBoosting
    from sklearn.tree._tree import Tree

    for item in _reachable(loaded):
        attributes = getattr(item, "__dict__", {})
        if sparse.issparse(item) and item.format in _COMPRESSED_FORMATS:
            check_sparse(item)
        elif isinstance(item, Tree):
            _check_nodes(item)
        elif isinstance(attributes.get("tree_"), Tree):
            _check_owner(item)
        if isinstance(item, BaseForest | BaseGradientBoosting):
            # These check their input once, on behalf of all their trees.
            members = np.asarray(attributes.get("estimators_", []), object).ravel()
            width = attributes.get("n_features_in_")
            _require(
                all(member.tree_.n_features == width for member in members),
                "its number of features is not its ensemble's",
            )


def _reachable(root: Any) -> Iterator[Any]:
    """Each object that ``root`` holds, in any container. Code leads out of the model."""
    seen: dict[int, Any] = {}
    pending = [root]
    while pending:
        item = pending.pop()
        if id(item) in seen or isinstance(item, type | types.ModuleType | types.FunctionType):
            continue
        seen[id(item)] = item
        yield item
        pending += gc.get_referents(item)
        if isinstance(item, np.ndarray | np.void) and item.dtype.hasobject:
            pending += item.ravel().tolist()


def _check_owner(estimator: Any) -> None:
    tree = estimator.tree_
    _require(
        tree.n_features == getattr(estimator, "n_features_in_", None),
        "its number of features is not its estimator's",
    )
    n_classes = np.max(getattr(estimator, "n_classes_", 1))
    _require(
        (tree.n_outputs, tree.max_n_classes) == (estimator.n_outputs_, n_classes),
        "its values don't have its estimator's shape",
    )


def _check_nodes(tree: Any) -> None:
    # First, since the arrays below are views of node_count nodes.
    _require(0 < tree.node_count == tree.capacity, "node_count is not its number of nodes")
    _require(tree.n_outputs > 0 and tree.max_n_classes > 0, "it has no values")
    children = np.column_stack([tree.children_left, tree.children_right])
    is_split = (children != _LEAF).any(axis=1)
    # Children follow their parent, which rules out cycles, and all but the root have one parent.
    _require(
        (children[is_split] > np.flatnonzero(is_split)[:, None]).all()
        and np.array_equal(np.sort(children[is_split], axis=None), np.arange(1, tree.node_count)),
        "its children are out of range, or don't form a tree",
    )
    features = tree.feature[is_split]
    _require(((features >= 0) & (features < tree.n_features)).all(), "a feature is out of range")
    # decision_path sizes its buffer by max_depth. The root has depth 1 here, and 0 there.
    _require(tree.compute_node_depths().max() - 1 <= tree.max_depth, "it exceeds its max_depth")
    _require(tree.max_depth < tree.node_count, "its max_depth exceeds its number of nodes")


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise ModelFileError(f"it holds a damaged decision tree: {fault}.")
