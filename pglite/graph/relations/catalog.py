"""The relations of a graph. Each is a value in a column of relations, or else an edge type."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property

import msgspec
import numpy as np
from numpy.typing import NDArray

from pglite._core.edge_hashes import mixed
from pglite._support.arrays import Keys, Rows
from pglite.errors import ConfigError, DataError, PgliteError, quoted, quoted_all
from pglite.graph.edge_type import EdgeType
from pglite.graph.node_type import NodeType, type_codes
from pglite.graph.relations.triples import Facts, Triples
from pglite.graph.typed_graph import TypedGraph

_LISTED = 20
_FEW_RELATIONS = 16


class NamedRelation(msgspec.Struct, frozen=True):
    name: str
    ends: list[tuple[str, str]]  # These are the types of its heads and tails, with the commonest pair first.
    is_symmetric: bool  # It is an undirected edge type, so each edge is a fact in both directions.
    has_loops: bool  # Only then may a node be its own answer.


class Catalog(msgspec.Struct, frozen=True, dict=True):
    """A relation keeps its number through a chain of runs."""

    relations: list[NamedRelation]
    default: int | None  # This is the first edge type. A column of several relations leaves it open.

    def __len__(self) -> int:
        return len(self.relations)

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {relation.name: number for number, relation in enumerate(self.relations)}

    @property
    def listed(self) -> str:
        """The names, for a message."""
        more = f" and {len(self) - _LISTED:,} more" if len(self) > _LISTED else ""
        return quoted_all(relation.name for relation in self.relations[:_LISTED]) + more

    @property
    def has_few_relations(self) -> bool:
        """Whether it may be a log of some kinds of event, or a config, rather than a knowledge graph."""
        return self.default is not None or len(self) <= _FEW_RELATIONS

    @property
    def has_direction(self) -> bool:
        """Whether any relation leads one way between nodes of one type."""
        return any(head == tail for each in self.relations if not each.is_symmetric for head, tail in each.ends)

    @property
    def has_rivals(self) -> bool:
        """Whether any two relations join the same types, so that the types of a pair do not tell its relation."""
        pairs = [pair for each in self.relations for pair in {frozenset(ends) for ends in each.ends}]
        return len(set(pairs)) < len(pairs)

    def number_of(self, name: object, error: type[PgliteError] = ConfigError, where: str = "") -> int:
        if not isinstance(name, str | int) or str(name) not in self.numbers:
            close = get_close_matches(str(name), self.numbers, 1) if len(self) > _LISTED else []
            message = f"{where}expected one of the model's relations ({self.listed}), found {quoted(str(name))}"
            raise error(message, advice=f"the closest is {quoted(close[0], 200)}" if close else "")
        return self.numbers[str(name)]

    def ways_from(self, first: int) -> list[int]:
        """All ways, in the order in which they are meant if only their types are given."""
        return list(dict.fromkeys([2 * first, 2 * first + 1, *range(2 * len(self))]))

    def ends_of(self, way: int) -> list[tuple[str, str]]:
        """The types that a way leads from and to."""
        return [(tail, head) if way & 1 else (head, tail) for head, tail in self.relations[way >> 1].ends]

    def answer_spans(self, node_types: Sequence[NodeType]) -> Rows:
        """For each way, the start and the stop of the nodes of all types that it leads to. A list has them all."""
        nodes = {each.name: each.nodes for each in node_types}
        spans = np.zeros((2 * len(self), 2), np.int32)
        for way in range(len(spans)):
            if own := [nodes[target] for _, target in self.ends_of(way) if target in nodes]:
                spans[way] = min(each.start for each in own), max(each.stop for each in own)
        return spans

    def facts_in(self, edge_types: Sequence[EdgeType], node_types: Sequence[NodeType]) -> Facts:
        return facts_in(edge_types, node_types, self.numbers)

    def triples_in(self, edge_types: Sequence[EdgeType], node_types: Sequence[NodeType]) -> Triples:
        return Triples.of(self.facts_in(edge_types, node_types), node_types[-1].nodes.stop, len(self))


def names_of(edge_type: EdgeType) -> Sequence[str]:
    return edge_type.relation_names or [edge_type.name]


def may_have_relations(graph: TypedGraph) -> bool:
    """It is quick, and false for the many graphs that have one plain kind of edge."""
    return graph.has_directed_edges or len({name for each in graph.edge_types for name in names_of(each)}) > 1


def catalog_of(graph: TypedGraph, last: Catalog | None) -> Catalog:
    """The relations of the `last` run, and then the graph's others. Those of a column are in order of name."""
    known = {} if last is None else {relation.name: relation for relation in last.relations}
    names = list(dict.fromkeys([*known, *(name for each in graph.edge_types for name in sorted(names_of(each)))]))
    heads, relations, tails, _ = facts_in(
        graph.edge_types, graph.node_types, dict(zip(names, range(len(names)), strict=True))
    )
    shape = (len(names), len(graph.node_types), len(graph.node_types))
    codes = type_codes(graph.node_types)
    distinct, counts = np.unique(
        np.ravel_multi_index((relations, codes[heads], codes[tails]), shape), return_counts=True
    )
    ends: list[list[tuple[str, str]]] = [[] for _ in names]
    type_names = graph.type_names
    for number, head, tail in zip(*np.unravel_index(distinct[np.argsort(-counts, kind="stable")], shape), strict=True):
        ends[number].append((type_names[head], type_names[tail]))
    has_loops = np.bincount(relations[heads == tails], minlength=len(names)) > 0
    one_way = {
        name
        for each in graph.edge_types
        if each.directed or each.source_type or len(names_of(each)) > 1
        for name in names_of(each)
    }
    for number, name in enumerate(names):
        if ends[number]:
            all_ends = list(dict.fromkeys([*ends[number], *(known[name].ends if name in known else [])]))
            known[name] = NamedRelation(name, all_ends, name not in one_way, bool(has_loops[number]))
    first = graph.edge_types[0]
    # One night's file, or one of several files, may hold only one of a column's relations.
    in_columns = {name for each in graph.edge_types for name in each.relation_names}
    is_open = bool(first.relation_names) and (len(in_columns) > 1 or (last is not None and last.default is None))
    default = None if is_open or names_of(first)[0] not in known else list(known).index(names_of(first)[0])
    return Catalog(list(known.values()), default)


def named_numbers(edge_type: EdgeType, catalog: Catalog, *, allows_unknown: bool = False) -> Rows | None:
    """For each relation of a query's edges, the model's number. It is None if they name none."""
    if not edge_type.relation_names and edge_type.name not in catalog.numbers:
        return None
    numbers = np.array([catalog.numbers.get(name, -1) for name in names_of(edge_type)], np.int32)
    if (numbers < 0).all() or ((numbers < 0).any() and not allows_unknown):
        catalog.number_of(names_of(edge_type)[int(numbers.argmin())], DataError)
    return numbers


def given_facts(
    graph: TypedGraph,
    catalog: Catalog,
    usual: int | None,
    codes: NDArray[np.integer],
    type_names: list[str],
    *,
    allows_unknown: bool = False,
) -> Facts:
    """The edges of a query, which was read as directed. Each of its nodes has a code among the model's `type_names`.

    An edge that names no relation has the `usual` one, or the first that joins its types if that does not.
    If it `allows_unknown` relations beside known ones, those get -1.
    """
    pieces = [Facts(*np.empty((3, 0), np.int32))]
    for edge_type in filter(lambda each: each.n_edges, graph.edge_types):
        places = {name: place for place, name in enumerate(names_of(edge_type))}
        heads, own, tails, _ = facts_in([edge_type], graph.node_types, places)
        if (numbers := named_numbers(edge_type, catalog, allows_unknown=allows_unknown)) is not None:
            pieces.append(Facts(heads, numbers[own], tails))
            continue
        if usual is None:
            raise DataError(f"expected a column with one of the model's relations ({catalog.listed}), found none")
        by_types = np.full((len(type_names) + 1,) * 2, 2 * usual, np.int32)
        for way in reversed(catalog.ways_from(usual)):
            for head, tail in catalog.ends_of(way):
                if head in type_names and tail in type_names:
                    by_types[type_names.index(head), type_names.index(tail)] = way
        ways = by_types[codes[heads], codes[tails]]
        pieces.append(Facts(np.where(ways & 1, tails, heads), ways >> 1, np.where(ways & 1, heads, tails)))
    return Facts(*(np.concatenate([each[column] for each in pieces]) for column in range(3)))


def of_relation(edge_types: Sequence[EdgeType], name: str) -> list[EdgeType]:
    """The edge types that have this relation, with only its `rows`."""
    own = []
    for edge_type in edge_types:
        rows = edge_type.rows
        if rows is not None and name in names_of(edge_type):
            if rows.relations is not None:
                rows = rows.take(rows.relations == edge_type.relation_names.index(name))
            own.append(replace(edge_type, rows=rows))
    return own


def name_hashes(names: Sequence[str]) -> Keys:
    return mixed(np.array([zlib.crc32(name.encode()) for name in names], np.uint64), 0)


def facts_in(edge_types: Sequence[EdgeType], node_types: Sequence[NodeType], numbers: dict[str, int]) -> Facts:
    """A relation that has no number gets -1."""
    pieces = [Facts(*np.empty((3, 0), np.int32))]
    for edge_type in edge_types:
        own = np.array([numbers.get(name, -1) for name in names_of(edge_type)], np.int32)
        rows = edge_type.rows
        if rows is not None and rows.relations is not None and len(own) > 1:
            pieces.append(Facts(rows.sources, own[rows.relations], rows.targets, rows.weights))
            continue
        heads, tails = edge_type.ends()
        facts = Facts(heads, own[:1].repeat(len(heads)), tails, edge_type.lists.moved_to(None).weights)
        head_type = next((each for each in node_types if each.name == edge_type.source_type), None)
        pieces.append(facts if edge_type.directed or head_type is None else facts.take(head_type.has(heads)))
    weights = None
    if any(each.weights is not None for each in pieces):
        weights = np.concatenate(
            [np.ones(len(each.heads), np.float32) if each.weights is None else each.weights for each in pieces]
        )
    heads, relations, tails = (np.concatenate([each[column] for each in pieces]) for column in range(3))
    return Facts(heads, relations, tails, weights)
