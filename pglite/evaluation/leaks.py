"""Refuses to score labels that the model had as a feature, since the score would say nothing about the vectors."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from pglite.errors import DataError, printable
from pglite.loaders.reading.names import listed_names
from pglite.model.contents import Contents
from pglite.vectors.features.used_columns import USED_COLUMNS, UsedColumn, label_columns, node_keys
from pglite.vectors.node_vectors import NodeVectors

_Codes = NDArray[np.integer]

# A copy of the labels may differ from them on this share of the telling nodes, since some may have been corrected.
_MAX_DIFFERENT = 0.02
# With fewer telling nodes, a column could match the labels by chance.
_MIN_TELLING = 5
# Unrelated columns share these words, so they do not identify one.
_ANSWERS = {"yes", "no", "y", "n", "true", "false", "t", "f"}


def refuse_used_labels(contents: Contents, labels: Mapping[int, list[str]], path: str) -> None:
    columns = contents.read(USED_COLUMNS)
    names = _by_names(contents, labels) if columns is None else _by_values(columns, _as_column(contents.nodes, labels))
    if names:
        raise DataError(
            f"{printable(path)}: expected labels that the model has not seen, found those that it used as the feature "
            f"{listed_names(names)}",
            advice="to score them, train a new model without that feature",
        )


def _as_column(nodes: NodeVectors, labels: Mapping[int, list[str]]) -> UsedColumn:
    numbers: dict[frozenset[str], int] = {}
    codes = [numbers.setdefault(frozenset(names), len(numbers)) for names in labels.values()]
    return UsedColumn("", node_keys(nodes.types)[list(labels)], np.array(codes, np.uint32))


def _by_values(columns: Sequence[UsedColumn], labels: UsedColumn) -> list[str]:
    """The features that divide the nodes as the labels do. One that merely predicts them divides them otherwise."""
    parts = []
    for column in columns:
        truth, codes = _on_shared_nodes([labels, column])
        if any(_are_alike(truth[kept], codes[kept]) for kept in _with_and_without_stand_in(truth, codes)):
            return [column.name]
        if _follows_from(codes, truth):
            parts.append(column)
    # Labels may also be spread over several columns, as one for each class.
    if len(parts) > 1:
        truth, *codes_of_parts = _on_shared_nodes([labels, *parts])
        joined = np.unique(np.column_stack(codes_of_parts), axis=0, return_inverse=True)[1].ravel()
        if _are_alike(truth, joined):
            return list(dict.fromkeys(column.name for column in parts))
    return []


def _on_shared_nodes(columns: Sequence[UsedColumn]) -> list[_Codes]:
    """Each column's codes for the nodes that all of them have, in one order."""
    shared = reduce(np.intersect1d, [column.nodes for column in columns])
    return [column.codes[np.intersect1d(column.nodes, shared, return_indices=True)[1]] for column in columns]


def _with_and_without_stand_in(truth: _Codes, codes: _Codes) -> Iterator[NDArray[np.bool_]]:
    """All nodes, and then those without the most mixed value, which may be a word for a label that is not known."""
    yield np.ones(len(codes), np.bool_)
    if len(codes):
        is_kept = codes != _exceptions(truth, codes).argmax()
        # Without it, a column that knows only some of the classes would pass for the labels.
        if len(np.unique(truth[is_kept])) == len(np.unique(truth)):
            yield is_kept


def _are_alike(left: _Codes, right: _Codes) -> bool:
    return _follows_from(left, right) and _follows_from(right, left)


def _follows_from(effect: _Codes, cause: _Codes) -> bool:
    """Whether nearly all nodes that agree in `cause` also agree in `effect`, and that is no accident."""
    if not len(effect):
        return False
    counts = np.bincount(effect)
    counts = np.sort(counts[counts > 0])
    # Neither the commonest value nor a value's first node tells anything, since any column would match those.
    n_telling = int((counts[:-1] - 1).sum())
    return n_telling >= _MIN_TELLING and int(_exceptions(effect, cause).sum()) <= _MAX_DIFFERENT * n_telling


def _exceptions(effect: _Codes, cause: _Codes) -> NDArray[np.int64]:
    """For each value of `cause`, the number of its nodes that lack its commonest value of `effect`."""
    pairs, counts = np.unique(cause.astype(np.int64) << 32 | effect.astype(np.int64), return_counts=True)
    totals = np.bincount(cause)
    commonest = np.zeros_like(totals)
    np.maximum.at(commonest, pairs >> 32, counts)
    return totals - commonest


def _by_names(contents: Contents, labels: Mapping[int, list[str]]) -> list[str]:
    """Where a model does not hold which node had which value, names and spellings must tell."""
    recipe = contents.manifest.recipe
    classes = {name.casefold() for names in labels.values() for name in names}
    widths = dict.fromkeys(contents.manifest.names("slot"), 0) | recipe.floats
    named_as_labels = label_columns(widths)
    found = [name for name in named_as_labels if name in recipe.floats]
    for name in contents.manifest.names("slot"):
        dictionary = contents.dictionary(name)
        words = set() if dictionary is None else {word.casefold() for word in dictionary.to_pylist() if word}
        is_spelled_alike = len(words) > 1 and classes <= words and len(words - classes) <= 1 and not classes <= _ANSWERS
        could_hold_them = contents.manifest.space(name, "slot").n_keys >= len(classes)
        if is_spelled_alike or (name in named_as_labels and could_hold_them):
            found.append(name)
    return found
