"""Ensembles of decision trees."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from saturate.ir import control, primitives
from saturate.ir.expr import Size
from saturate.ir.value import Value, as_value
from saturate.onnx.labels import ML
from saturate.onnx.operators.classical import classified, rows_of, transformed
from saturate.onnx.registry import choose, operator
from saturate.ops.numpy.slicing import positions
from saturate.ops.routines.trees import INDEX, tree_leaves

_TESTS: dict[str, Any] = {
    "BRANCH_LEQ": np.less_equal,
    "BRANCH_LT": np.less,
    "BRANCH_GTE": np.greater_equal,
    "BRANCH_GT": np.greater,
    "BRANCH_EQ": np.equal,
    "BRANCH_NEQ": np.not_equal,
}
_MEMBER = len(_TESTS)
_MODES = {name: number for number, name in enumerate(_TESTS)} | {"LEAF": -1}
_EQUAL = _MODES["BRANCH_EQ"]
_AGGREGATES = {"AVERAGE": "add", "SUM": "add", "MIN": "minimum", "MAX": "maximum"}
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


class Forest(NamedTuple):
    """One entry a node, but for `roots`. A leaf has the mode -1 and is both its own children."""

    roots: np.ndarray
    modes: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray  # (nodes, 2): where a failed and a passed test lead
    missing_passes: np.ndarray
    members: np.ndarray | None = None  # (nodes, largest set), filled out with NaN

    def depth(self) -> int:
        level = self.roots
        for depth in range(len(self.modes) + 1):
            level = level[self.modes[level] >= 0]
            if not level.size:
                return depth
            level = np.unique(self.children[level])
        raise ValueError("a tree has a cycle")

    def leaves(self, x: Value) -> tuple[Value, np.ndarray]:
        """The leaf that each row reaches in each tree, as a position in a list of nodes."""
        if not 0 <= self.features.min(initial=0) <= self.features.max(initial=0) < x.shape[1]:
            raise ValueError(f"a tree tests a feature that {x.type} lacks")
        inner = self.modes >= 0
        ordered = (self.modes < _EQUAL).all() and np.isfinite(self.thresholds[inner]).all()
        parents = np.bincount(np.append(self.children[inner], self.roots))
        if ordered and parents.max() == 1:
            return self._by_thresholds(x)
        return self._by_levels(x).T, np.arange(len(self.modes))

    def _by_thresholds(self, x: Value) -> tuple[Value, np.ndarray]:
        """Every test becomes `feature > threshold`, which NaN fails.

        So a node that sends NaN with the large values tests the negated feature.
        """
        dtype = np.result_type(x.dtype, self.thresholds, np.float32)
        x, width, inner = x.astype(dtype), int(x.shape[1]), self.modes >= 0
        large_passes = self.modes >= _MODES["BRANCH_GTE"]
        negated = inner & (large_passes == self.missing_passes)
        # Whether a value that equals the threshold goes with the large ones.
        equal_is_large = np.isin(self.modes, [_MODES["BRANCH_LT"], _MODES["BRANCH_GTE"]])
        limits = np.where(negated, -self.thresholds, self.thresholds).astype(dtype)
        with np.errstate(all="ignore"):
            limits = np.where(equal_is_large != negated, np.nextafter(limits, -np.inf), limits)
        children = np.where(self.missing_passes[:, None], self.children[:, ::-1], self.children)
        # Siblings become neighbours, and each tree stays in one piece.
        levels, owners = [self.roots], [np.arange(len(self.roots))]
        while (split := inner[levels[-1]]).any():
            owners.append(np.repeat(owners[-1][split], 2))
            levels.append(children[levels[-1][split]].ravel())
        order = np.concatenate(levels)[np.argsort(np.concatenate(owners), kind="stable")]
        place = np.zeros(len(inner), np.int64)
        place[order] = range(len(order))
        links = np.stack([self.features + width * negated, place[children[:, 0]]], 1)
        tables = np.where(inner, limits, np.inf)[order], links[order].astype(INDEX)
        x = np.concatenate([x, -x], 1) if negated.any() else x
        roots = as_value(place[self.roots], INDEX)
        found = tree_leaves(x, *map(as_value, tables), roots, depth=len(levels) - 1)
        return found.astype(np.int64), order

    def _by_levels(self, x: Value) -> Value:
        """For any tests: every row descends every tree, one level a trip."""
        start = np.broadcast_to(as_value(self.roots), (x.shape[0], len(self.roots)))

        def descend(level: Size, node: Value) -> tuple[bool, list[Value]]:
            def its(table: np.ndarray) -> Value:
                return primitives.gather(as_value(table), [node])

            value = primitives.gather(x, [positions(node.shape)[0], its(self.features)])
            threshold, passed = its(self.thresholds), None
            for mode in np.unique(self.modes[self.modes >= 0]).tolist():
                if mode == _MEMBER and self.members is not None:
                    outcome = np.any(value[..., None] == its(self.members), -1)
                else:
                    outcome = list(_TESTS.values())[mode](value, threshold)
                passed = (
                    outcome
                    if passed is None
                    else np.where(its(self.modes) == mode, outcome, passed)
                )
            if self.missing_passes.any():
                passed = passed | (np.isnan(value) & its(self.missing_passes))
            return True, [
                primitives.gather(as_value(self.children), [node, as_value(passed, np.int64)])
            ]

        depth = self.depth()
        return control.loop(descend, [start], depth)[0] if depth else start

    def scores(self, x: Value, votes: Sequence[Any], targets: int, aggregate: str) -> Value:
        """`votes` is three lists: leaves, the targets that they vote for, and the weights."""
        combine, (nodes, columns, weights) = choose(_AGGREGATES, aggregate, "the aggregate"), votes
        dtype = np.promote_types(np.asarray(weights).dtype, np.float32)
        nothing = primitives.identity(combine, dtype)
        table = np.full((len(self.modes), targets), nothing)
        primitives.COMBINERS[combine].at(table, (nodes, columns), weights)
        leaves, order = self.leaves(x)
        total = primitives.reduce(primitives.gather(as_value(table[order]), [leaves]), combine, [0])
        if combine != "add":
            return np.where(total == nothing, 0, total)
        return total / len(self.roots) if aggregate == "AVERAGE" else total


@operator("TreeEnsemble", domain=ML)
def tree_ensemble(
    x: Value,
    *,
    tree_roots: list[int],
    nodes_modes: np.ndarray,
    nodes_featureids: list[int],
    nodes_splits: np.ndarray,
    nodes_falsenodeids: list[int],
    nodes_falseleafs: list[int],
    nodes_truenodeids: list[int],
    nodes_trueleafs: list[int],
    leaf_targetids: list[int],
    leaf_weights: np.ndarray,
    n_targets: int = 1,
    aggregate_function: int = 1,
    membership_values: np.ndarray | None = None,
    nodes_hitrates: Any = None,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    post_transform: int = 0,
) -> Value:
    inner = len(nodes_modes)
    leaves = inner + np.arange(len(leaf_weights))

    def column(values: Any, fill: int = 0) -> np.ndarray:
        return np.pad(values, (0, len(leaves)), constant_values=fill)

    ids, flags = (nodes_falsenodeids, nodes_truenodeids), (nodes_falseleafs, nodes_trueleafs)
    children = np.vstack([np.transpose(ids) + inner * np.transpose(flags), np.c_[leaves, leaves]])
    modes, members = column(nodes_modes.astype(np.int64), -1), None
    if membership_values is not None and (modes == _MEMBER).any():
        sets = np.split(membership_values, np.flatnonzero(np.isnan(membership_values)) + 1)
        members = np.full((len(modes), max(map(len, sets))), np.nan, membership_values.dtype)
        for node, values in zip(np.flatnonzero(modes == _MEMBER), sets, strict=False):
            members[node, : len(values)] = values
    missing = column(nodes_missing_value_tracks_true or [0] * inner) != 0
    forest = Forest(
        np.array(tree_roots),
        modes,
        column(nodes_featureids),
        column(nodes_splits),
        children,
        missing,
        members,
    )
    votes, aggregate = (leaves, leaf_targetids, leaf_weights), list(_AGGREGATES)[aggregate_function]
    scores = forest.scores(x, votes, n_targets, aggregate)
    return transformed(scores, _TRANSFORMS[post_transform]).astype(x.dtype)


def _floats(values: Sequence[float], tensor: np.ndarray | None) -> np.ndarray:
    return np.array(values, np.float32) if tensor is None else tensor


def _numbered_forest(
    *,
    nodes_treeids: list[int],
    nodes_nodeids: list[int],
    nodes_modes: list[str],
    nodes_featureids: list[int],
    nodes_falsenodeids: list[int],
    nodes_truenodeids: list[int],
    nodes_values: Sequence[float] = (),
    nodes_values_as_tensor: np.ndarray | None = None,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_hitrates: Any = None,
    nodes_hitrates_as_tensor: Any = None,
) -> tuple[Forest, dict[tuple[int, int], int]]:
    """The older encoding, and the place in it of each (tree, node)."""
    place = {key: at for at, key in enumerate(zip(nodes_treeids, nodes_nodeids, strict=True))}
    modes = np.array([choose(_MODES, mode, "a node's mode") for mode in nodes_modes])
    links = zip(modes, nodes_treeids, nodes_falsenodeids, nodes_truenodeids, strict=True)
    children = np.array(
        [
            (at, at) if mode < 0 else (place[tree, failed], place[tree, passed])
            for at, (mode, tree, failed, passed) in enumerate(links)
        ]
    )
    roots = np.setdiff1d(np.arange(len(modes)), children[modes >= 0])
    if len(roots) != len(set(nodes_treeids)):
        raise ValueError("each tree needs exactly one root")
    features = np.where(modes < 0, 0, nodes_featureids)
    missing = np.array(nodes_missing_value_tracks_true or [0] * len(modes)) != 0
    thresholds = _floats(nodes_values, nodes_values_as_tensor)
    return Forest(roots, modes, features, thresholds, children, missing), place


def _features(x: Value) -> Value:
    return rows_of(x, x.dtype if x.dtype.kind == "f" else np.float32)


@operator("TreeEnsembleRegressor", domain=ML, like=_numbered_forest)
def tree_regressor(
    x: Value,
    *,
    target_treeids: list[int],
    target_nodeids: list[int],
    target_ids: list[int],
    target_weights: Sequence[float] = (),
    target_weights_as_tensor: np.ndarray | None = None,
    n_targets: int = 1,
    aggregate_function: str = "SUM",
    base_values: Sequence[float] = (0.0,),
    base_values_as_tensor: np.ndarray | None = None,
    post_transform: str = "NONE",
    **nodes: Any,
) -> Value:
    forest, place = _numbered_forest(**nodes)
    leaves = [place[key] for key in zip(target_treeids, target_nodeids, strict=True)]
    votes = leaves, target_ids, _floats(target_weights, target_weights_as_tensor)
    scores = forest.scores(_features(x), votes, n_targets, aggregate_function)
    scores = scores + _floats(base_values, base_values_as_tensor)
    return transformed(scores, post_transform).astype(np.float32)


@operator("TreeEnsembleClassifier", domain=ML, like=_numbered_forest)
def tree_classifier(
    x: Value,
    *,
    class_treeids: list[int],
    class_nodeids: list[int],
    class_ids: list[int],
    classlabels_int64s: list[int],
    class_weights: Sequence[float] = (),
    class_weights_as_tensor: np.ndarray | None = None,
    base_values: Sequence[float] = (0.0,),
    base_values_as_tensor: np.ndarray | None = None,
    post_transform: str = "NONE",
    **nodes: Any,
) -> tuple[Value, Value]:
    forest, place = _numbered_forest(**nodes)
    leaves = [place[key] for key in zip(class_treeids, class_nodeids, strict=True)]
    weights = _floats(class_weights, class_weights_as_tensor)
    base, classes = _floats(base_values, base_values_as_tensor), len(classlabels_int64s)
    if classes != 2 or len(set(class_ids)) > 1:
        scores = forest.scores(_features(x), (leaves, class_ids, weights), classes, "SUM") + base
    else:  # the trees give only the second class's probability, or its margin
        second = forest.scores(_features(x), (leaves, 0, weights), 1, "SUM") + base[-1]
        probable = post_transform in ("NONE", "PROBIT") and (weights >= 0).all()
        scores = np.concatenate([1 - second if probable else -second, second], 1)
    return classified(scores, classlabels_int64s, post_transform)
