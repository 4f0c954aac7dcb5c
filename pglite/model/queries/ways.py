"""Which relation a query is about, in which direction, and between which node types."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._support.arrays import Rows, to_arrow
from pglite.errors import ConfigError, quoted, quoted_all
from pglite.graph.adjacency import Adjacency
from pglite.graph.lookup import GivenIds
from pglite.graph.node_type import NodeType, find_nodes, type_codes
from pglite.graph.ranking import Scorer
from pglite.graph.relations.triples import Triples
from pglite.model.contents import Contents
from pglite.model.edge_parts import SEEN
from pglite.model.queries.filters import Filters
from pglite.model.queries.ids import IdFile, look_up


class Way(NamedTuple):
    number: int | None  # It is None where the model has only its one score, and hides all that was seen.
    source_types: list[NodeType]  # The way leads from these. Lists are for the first.
    target_types: list[NodeType]  # These are listed. The commonest comes first.
    usual_type: NodeType  # A source's new edges lead to this type, whatever --among lists.
    has_loops: bool = False
    has_operators: bool = False
    is_default: bool = True

    @property
    def source_type(self) -> NodeType:
        return self.source_types[0]

    @property
    def target_type(self) -> NodeType:
        return self.target_types[0]

    @property
    def span(self) -> slice:
        """All targets lie among these nodes."""
        return slice(min(each.start for each in self.target_types), max(each.nodes.stop for each in self.target_types))

    def candidates(self, contents: Contents, filters: Filters) -> NDArray[np.bool_]:
        if len(self.target_types) == 1:
            return filters.candidates(contents, self.target_type.name)
        is_listed = np.zeros(len(contents.has_vector), np.bool_)
        for node_type in self.target_types:
            is_listed[node_type.nodes] = True
        return is_listed & filters.candidates(contents, None)


def way_for(
    contents: Contents,
    relation: object,
    reverse: bool,
    node_type: str | None = None,
    among: str | None = None,
    ids: GivenIds | IdFile | None = None,
) -> Way:
    """`node_type` is that of the sources and `among` that of the targets. The `ids` may tell the first."""
    nodes = contents.nodes
    nodes.of_type(node_type)
    nodes.of_type(among, "--among: ")
    relate = contents.manifest.relate
    if relate is None:
        return _plain_way(contents, relation, reverse, node_type, among)
    catalog = relate.catalog
    if relation is not None:
        ways = [2 * catalog.number_of(relation, where="--relation: ") + reverse]
    elif catalog.default is None:
        raise ConfigError(f"expected --relation, since the model has several: {catalog.listed}")
    else:
        ways = [2 * catalog.default + 1] if reverse else catalog.ways_from(catalog.default)
    has_operators = relate.settings.form != "tastes"
    names = nodes.names
    for way in ways:
        ends = [(source, target) for source, target in catalog.ends_of(way) if source in names and target in names]
        if node_type is None and among is not None and relation is None and way != ways[0]:
            ends = [each for each in ends if each[0] == catalog.ends_of(ways[0])[0][0]]
        fitting = [
            (source, target) for source, target in ends if node_type in (None, source) and among in (None, target)
        ]
        if fitting:
            sources = list(dict.fromkeys(source for source, _ in fitting))
            if ids is None and len(sources) > 1 and catalog.relations[way >> 1].is_symmetric:
                sources = [_usual_source(contents, sources)]
            source = _type_of_ids(contents, sources, ids)
            targets = [nodes.of_type(target)[0] for own, target in fitting if own == source.name]
            usual = targets[0] if relation is not None else contents.once(_usual_target_type, source.name)
            if reverse and catalog.relations[way >> 1].is_symmetric and targets[0].name == source.name:
                raise _no_direction()
            is_default = catalog.default is not None and way == 2 * catalog.default
            own_types = [source, *(nodes.of_type(name)[0] for name in sources if name != source.name)]
            return Way(way, own_types, targets, usual, catalog.relations[way >> 1].has_loops, has_operators, is_default)
    if relation is None and not reverse and not has_operators:
        return _plain_way(contents, None, False, node_type, among)
    found = " ".join(f"{word} {quoted(name)}" for word, name in (("from", node_type), ("to", among)) if name)
    known = ", ".join(f"from {quoted(source)} to {quoted(target)}" for source, target in catalog.ends_of(ways[0])[:5])
    raise ConfigError(
        f"expected types that {quoted(catalog.relations[ways[0] >> 1].name)} joins ({known}), found pairs {found}",
        advice="see --relation and --reverse",
    )


def scorer_of(contents: Contents, way: int | None) -> Scorer:
    if way is not None:
        return contents.scorer.about(way)
    vectors = contents.nodes.vectors
    return contents.scorer if contents.manifest.relate is None else Scorer(vectors, vectors)


def triples_of(contents: Contents) -> Triples:
    assert contents.manifest.relate is not None
    return contents.manifest.relate.triples(len(contents.has_vector), contents.part)


def seen_by(contents: Contents) -> Adjacency:
    seen = contents.part(SEEN)
    if seen is None:
        raise ConfigError(
            "expected a model of --task recommend, which keeps the edges to leave out of its lists, found one of "
            "--task similarity",
            advice="train with that task, or ask for this model's neighbors",
        )
    return seen


def find_ends(contents: Contents, ids: pa.Array, relations: Rows, side: int) -> Rows:
    """The node of each head or tail, among the types that its relation has on that side, or -1."""
    assert contents.manifest.relate is not None
    catalog = contents.manifest.relate.catalog
    by_types: dict[frozenset[str], list[int]] = {}
    for number in np.unique(relations).tolist():
        by_types.setdefault(frozenset(ends[side] for ends in catalog.ends_of(2 * number)), []).append(number)
    found = np.full(len(ids), -1, np.int32)
    for names, numbers in by_types.items():
        rows = np.isin(relations, numbers)
        if candidates := [each for each in contents.nodes.types if each.name in names]:
            found[rows] = find_nodes(candidates, ids.filter(to_arrow(rows)))
    return found


def targets_of(source_type: NodeType, lists: Adjacency) -> Rows:
    return lists.neighbors[lists.offsets[source_type.nodes.start] : lists.offsets[source_type.nodes.stop]]


def _plain_way(contents: Contents, relation: object, reverse: bool, node_type: str | None, among: str | None) -> Way:
    if relation is not None or reverse:
        seen_by(contents)
        _require_only_relation(contents, relation, reverse)
    source_type = _source_type(contents, node_type)
    if reverse and node_type is None:
        source_type = contents.once(_usual_target_type, source_type.name)
    usual_type = contents.once(_usual_target_type, source_type.name)
    if reverse and usual_type.name == source_type.name:
        raise _no_direction()
    return Way(None, [source_type], [usual_type] if among is None else contents.nodes.of_type(among), usual_type)


def _require_only_relation(contents: Contents, relation: object, reverse: bool) -> None:
    counts = contents.manifest.profile.counts
    names = list(counts.get("relation rows") or counts["edges"])
    has_direction = any(each.directed and each.types[0] == each.types[1] for each in contents.manifest.schema.edges)
    if (relation is not None and len(names) > 1) or (reverse and has_direction):
        raise ConfigError("expected a model that has learned its relations and directions", advice="train it afresh")
    if relation is not None and relation not in names:
        message = f"--relation: expected the model's only relation ({quoted_all(names)}), found {quoted(str(relation))}"
        raise ConfigError(message, advice="to learn the relations of a column, train with --relation-column")


def _no_direction() -> ConfigError:
    return ConfigError(
        "--reverse: expected edges that have a direction, found undirected ones", advice="train with --directed"
    )


def _usual_source(contents: Contents, names: list[str]) -> str:
    """An undirected relation leads both ways, so its own ends do not say for whom the lists are."""
    name = _source_type(contents, None).name
    if name not in names:
        raise ConfigError(f"the relation names no source type, so give one of {quoted_all(names)}", subject="--type")
    return name


def _type_of_ids(contents: Contents, names: list[str], ids: GivenIds | IdFile | None) -> NodeType:
    """The first of these types that has any of the ids."""
    node_types = [contents.nodes.of_type(name)[0] for name in names]
    if len(names) == 1 or ids is None:
        return node_types[0]
    return next(
        (each for each in node_types if each.has(look_up(contents.nodes, ids, each.name).nodes).any()), node_types[0]
    )


def _source_type(contents: Contents, name: str | None) -> NodeType:
    """The type of that name, or else the one that the model's first edges start from."""
    if name is None and contents.typed_ends:
        name, _ = contents.typed_ends[0]
    elif name is None and contents.scorer.ends is not None:
        name = contents.scorer.ends[0].name
    types = contents.nodes.of_type(name)
    if len(types) > 1:
        names = quoted_all(contents.nodes.names)
        raise ConfigError(f"the model's edges name no source type, so give one of {names}", subject="--type")
    return types[0]


def _usual_target_type(contents: Contents, source_name: str) -> NodeType:
    """The other end of the first edge type that has the source's."""
    nodes = contents.nodes
    ends = contents.scorer.ends
    if ends is not None and ends[0].name == source_name:
        return ends[1]
    forward = [target for source, target in contents.typed_ends if source == source_name]
    backward = [source for source, target in contents.typed_ends if target == source_name]
    if forward or backward:
        return nodes.of_type((forward + backward)[0])[0]
    # No edge type names its ends, so this takes the type that most of the sources' edges lead to.
    (source_type,) = nodes.of_type(source_name)
    targets = targets_of(source_type, seen_by(contents))
    return nodes.types[int(np.bincount(type_codes(nodes.types)[targets], minlength=1).argmax())]
