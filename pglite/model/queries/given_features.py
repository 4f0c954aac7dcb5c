"""Checks that the node files which are given to a trained model have the features that it uses."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Rows
from pglite.errors import DataError, printable, quoted
from pglite.graph.slots import FloatSlot
from pglite.loaders.load import Loaded
from pglite.loaders.nodes.node_list import NodeFile
from pglite.loaders.reading.names import listed_names
from pglite.vectors.recipe import Recipe

log = logging.getLogger("pglite")


def require_features(recipe: Recipe, loaded: Loaded, type_names: Sequence[str], codes: NDArray[np.integer]) -> None:
    """Refuse a file that lacks a feature of its new nodes' type, and count the new nodes whose cells are empty.

    `codes` has each node's place in `type_names`, or -1 if the model has a vector for it.
    """
    assert loaded.order is not None
    _require_kinds(recipe, loaded)
    nodes_by_file = np.split(loaded.order, np.cumsum([file.n_nodes for file in loaded.node_files]))
    for code, type_name in enumerate(type_names):
        new = loaded.order[codes[loaded.order] == code]
        if not len(new):
            continue
        names = recipe.features_by_type.get(type_name, [])
        if names is None:
            # The type may not have these, so all that can be done is to say that they are not there.
            _warn_of_empty_cells(loaded, type_name, list(recipe.floats), new)
            continue
        for file, nodes in zip(loaded.node_files, nodes_by_file, strict=False):
            if (codes[nodes] == code).any():
                _require_columns(recipe, file, type_name, names)
        _warn_of_empty_cells(loaded, type_name, names, new)


def _require_kinds(recipe: Recipe, loaded: Loaded) -> None:
    """The loader has checked the features whose names --float-features can spell. This checks the others too."""
    for name in recipe.feature_names:
        slot = loaded.graph.slots.get(name)
        expected = recipe.floats.get(name, 0)
        found = slot.width if isinstance(slot, FloatSlot) else 0
        if slot is not None and found != expected:
            file = next(file for file in loaded.node_files if name in file.slots)
            raise DataError(
                f"{printable(file.reading.file)}: expected {_kind(expected)} in {quoted(name)}, found {_kind(found)}"
            )


def _require_columns(recipe: Recipe, file: NodeFile, type_name: str, names: list[str]) -> None:
    widths = recipe.floats
    # Lines have no other way to say that a node has no keys in a slot than to leave the slot out.
    lacking = [name for name in names if name not in file.slots and (file.is_table or name in widths)]
    if not lacking:
        return
    name = lacking[0]
    found = f"only {listed_names(sorted(file.slots))}" if file.slots else "no feature"
    remedy = "an empty column" if file.is_table else quoted(f"{name}:nan")
    raise DataError(
        f"{printable(file.reading.file)}: expected {quoted(name)} ({_kind(widths.get(name, 0))}), which the model "
        f"uses for the type {quoted(type_name)}, found {found}",
        advice=f"if the new nodes have none, add {remedy}",
    )


def _warn_of_empty_cells(loaded: Loaded, type_name: str, names: list[str], new: Rows) -> None:
    for name in names:
        slot = loaded.graph.slots.get(name)
        n_empty = len(new) if slot is None else int((slot.lengths(new) == 0).sum())
        if n_empty:
            words = "new nodes of the type %s that have no value in %s, and are placed without it: %d"
            log.warning(words, quoted(type_name), quoted(name), n_empty)


def _kind(width: int) -> str:
    if not width:
        return "keys"
    return "1 real number" if width == 1 else f"{width:,} real numbers"
