"""Which nodes may stand in the lists of one request."""

import logging
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pglite.errors import ConfigError, DataError, quoted, quoted_all
from pglite.graph.lookup import GivenIds
from pglite.loaders.files.objects import as_table
from pglite.model.contents import Contents
from pglite.model.queries.ids import IdFile, look_up
from pglite.model.slot_values import SLOT_VALUES

Where: TypeAlias = Mapping[str, object]  # Each slot has one value, or several of which any will do.

_SHOWN_VALUES = 5

log = logging.getLogger("pglite")


class Filters(NamedTuple):
    only: GivenIds | IdFile | os.PathLike[str] | None = None
    where: Where | None = None

    def candidates(self, contents: Contents, among: str | None, usual_type: str | None = None) -> NDArray[np.bool_]:
        """Marks the nodes that may be in a list. `among` is their type, or else ids to list have the `usual_type`."""
        usable = contents.once(_of_type, among)
        if self.only is not None:
            usable = usable & _listed(contents, self.only, among or usual_type)
        if self.where is not None and not isinstance(self.where, Mapping):
            raise ConfigError(f"where: expected a dict of slots and their values, found {type(self.where).__name__}")
        for slot, values in (self.where or {}).items():
            usable = usable & _holders(contents, str(slot), values)
        if (self.only is not None or self.where) and not usable.any():
            log.warning("no node passes the filters, so the lists are empty")
        return usable


def parse_where(conditions: Iterable[str]) -> Where:
    where: dict[str, list[str]] = {}
    for condition in conditions:
        slot, _, value = condition.encode(errors="replace").decode().partition("=")
        if not slot or not value:
            raise ConfigError(f"--where: expected SLOT=VALUE, found {quoted(condition)}")
        where.setdefault(slot, []).append(value)
    return where


def _of_type(contents: Contents, among: str | None) -> NDArray[np.bool_]:
    nodes = contents.nodes
    node_types = nodes.of_type(among, "--among: ")
    usable = np.zeros(len(nodes.statuses), np.bool_)
    for node_type in node_types:
        usable[node_type.nodes] = True
    usable &= nodes.listable & nodes.exported
    if not usable.any():
        names = quoted_all(node_type.name for node_type in node_types)
        raise DataError(f"no exported node of the type {names} has a vector and is in the input")
    return usable


def _listed(contents: Contents, ids: Any, node_type: str | None) -> NDArray[np.bool_]:
    """A list of what is in stock has items that are new, so an unknown id is no error."""
    if isinstance(ids, os.PathLike) or (isinstance(ids, str) and not contents.nodes.has_id(ids)):
        ids = IdFile(os.fspath(ids), "utf-8")
    elif hasattr(ids, "columns"):
        ids = IdFile(as_table("only", ids), "utf-8")
    found = look_up(contents.nodes, ids, node_type, may_be_empty=True)
    is_unknown = found.nodes < 0
    if found.listed is not None and len(is_unknown) and is_unknown.all():
        found.require_known(node_type, advice="--only needs the ids alone, or in a column named id")
    if is_unknown.any():
        first = quoted(str(found.ids[int(is_unknown.argmax())].as_py()))
        log.warning("ids of --only that the model lacks, and cannot list: %d, such as %s", is_unknown.sum(), first)
    return _marked(contents, found.nodes[~is_unknown])


def _holders(contents: Contents, slot: str, values: object) -> NDArray[np.bool_]:
    slots = contents.part(SLOT_VALUES) or {}
    if slot not in slots:
        expected = f"one of the slots {quoted_all(slots)}" if slots else "a model that keeps the values of slots"
        advice = "only used features of keys or of a few numbers can filter; for others, list the nodes with --only"
        raise ConfigError(f"expected {expected}, found {quoted(slot)}", advice=advice, subject="--where")
    marks = np.zeros(len(contents.nodes.statuses), np.bool_)
    for value in values if isinstance(values, Iterable) and not isinstance(values, str) else [values]:
        holders = slots[slot].holders(value)
        marks[holders] = True
        if not len(holders):
            others = quoted_all(slots[slot].texts[:_SHOWN_VALUES].to_pylist())
            log.warning(
                "no node has %s in the slot %s, which has values such as %s", quoted(str(value)), quoted(slot), others
            )
    return marks


def _marked(contents: Contents, nodes: NDArray[np.integer]) -> NDArray[np.bool_]:
    marks = np.zeros(len(contents.nodes.statuses), np.bool_)
    marks[nodes] = True
    return marks
