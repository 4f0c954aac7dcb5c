"""Settles one reading for all files of an edge input: the model's, or else that of its first file with rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import msgspec

from pglite.errors import printable, quoted
from pglite.loaders.edges.attributes import AttributeReader
from pglite.loaders.edges.times import TimeColumn
from pglite.loaders.ids import IdSpace
from pglite.loaders.inputs import EdgeInput
from pglite.loaders.reading import dialects
from pglite.loaders.reading.choice import Choice
from pglite.loaders.reading.chooser import choose
from pglite.loaders.reading.kinds import fit_types
from pglite.loaders.reading.layout import Layout
from pglite.loaders.reading.names import names_a_quantity, plain
from pglite.loaders.reading.profiles import Profile
from pglite.loaders.reading.roles import holds_verdicts, is_scale, likely_weights
from pglite.loaders.reading.schema import EdgeSchema
from pglite.loaders.report import Findings, Reading, Refusal

_MATRIX_TYPES = ("row", "column")


class InputReading:
    """`declared` are the types that the node files list."""

    def __init__(self, source: EdgeInput, findings: Findings, declared: dict[str, IdSpace]) -> None:
        self.types = source.types
        self.first: Choice | None = None
        self.attributes = AttributeReader(source)
        self.time_row = 0  # This row of each batch's Times holds. It is known only after `finish`.
        self._source = source
        self._findings = findings
        self._declared = declared
        self._choices: dict[object, Choice] = {}
        self._in_model = source.known_schemas()
        self.known = self._in_model[0] if len(self._in_model) == 1 else None
        self._first_part: str | None = None

    def choose(
        self,
        reading: Reading,
        shape_key: object,
        profiles: Callable[[], Sequence[Profile]],
        line: int | None = None,
        layout: Layout | None = None,
        first_line: bytes = b"",
    ) -> Choice:
        """A file's columns. Parts of one shape share their choice, so only the first is profiled."""
        if shape_key not in self._choices:
            self._choices[shape_key] = self._choose(reading, profiles(), line, layout, first_line)
        choice = self._choices[shape_key]
        reading.how["columns"] = {role: choice.label(profile) for role, profile in choice.roles.items()}
        reading.how["unused_columns"] = list(map(choice.label, choice.free))
        return choice

    def finish(self) -> EdgeSchema | None:
        """What the model is to keep, once all rows are read. It is None if no file had any."""
        if self.first is None or self.known is None:
            return None
        schema = self.known
        try:
            if self.attributes.times is not None and not self._findings.failed:
                self.time_row, time_form = self.attributes.times.finish(self._findings)
                schema = msgspec.structs.replace(schema, time_form=time_form)
            self._warn_of_similar_relations()
            rating = self.first.roles.get("rating")
            was_read = any("rating" in each.columns for each in self._in_model)
            if schema.top_rating is not None and self._source.use != "pairs":
                self.attributes.ratings.require_within(schema.top_rating)
            elif schema.min_weight is None and rating is not None and is_scale(rating) and not was_read:
                min_weight, top_rating = self.attributes.ratings.scale() or (None, None)
                schema = msgspec.structs.replace(schema, min_weight=min_weight, top_rating=top_rating)
        except Refusal as refusal:
            self._findings.add_refusal(self._source.name, refusal)
        return schema

    def _warn_of_similar_relations(self) -> None:
        first_spellings: dict[str, str] = {}
        for name in self.attributes.relation_names:
            if (first := first_spellings.setdefault(name.casefold(), name)) != name:
                message = f"the relations {quoted(first)} and {quoted(name)} differ in letter case alone, and are two"
                self._findings.add("warning", "similar-ids", self._source.name, None, message)

    def _choose(
        self, reading: Reading, profiles: Sequence[Profile], line: int | None, layout: Layout | None, first_line: bytes
    ) -> Choice:
        source = self._source
        names = [each.name for each in profiles]
        if self.known is None:
            fitting = (
                each for each in self._in_model if each.is_for(names, source.options.columns, by_name=source.is_query)
            )
            self.known = next(fitting, None)
        is_matrix = layout is not None and layout.dialect == dialects.MATRIX_MARKET
        if is_matrix and source.options.columns is None and len(profiles) >= 2 + source.options.weighted:
            columns = "1,2,3" if source.options.weighted else "1,2"
            source = replace(source, options=replace(source.options, columns=columns))
        choice = choose(profiles, source, self.known, self._first_part)
        if self.first is None:
            shape = layout.count_line.numbers if layout and layout.count_line else []
            # KONECT marks a bipartite graph, and numbers each side from 1.
            has_two_kinds = first_line.startswith(b"% bip") or (is_matrix and shape[0] != shape[1])
            if has_two_kinds and source.types == (None, None) and source.schema is None:
                choice.types = _MATRIX_TYPES
            self._adopt(choice, reading)
        elif source.time_column is not None and ("time" in choice.roles) != ("time" in self.first.roles):
            raise Refusal("columns", "expected the column of --holdout-by in all parts, found it only in some")
        if layout is not None and layout.delimiter == b";" and "weight" in choice.roles:
            _require_one_mark(choice.roles["weight"])
        weights = [] if source.options.columns or source.is_query else likely_weights(choice)
        is_unweighted = not choice.roles.keys() & {"weight", "rating"}
        if weights and weights[0].is_numeric and is_unweighted and choice is self.first:
            message = f"column {choice.label(weights[0])!r} is not used"
            advice = "pass --weighted if its numbers are weights"
            self._findings.add("warning", "unused-weights", reading.file, line, message, advice=advice)
        return choice

    def _adopt(self, choice: Choice, reading: Reading) -> None:
        source = self._source
        options = source.options
        earlier = self.known
        if "time" in choice.roles:
            places = earlier.find([each.name for each in choice.profiles]) if earlier else {}
            known_form = earlier.time_form if earlier and places.get("time") == choice.places["time"] else None
            self.attributes.times = TimeColumn(choice.roles["time"], source, known_form)
        if "verdict" in choice.roles:
            self.attributes.says_no = "dislike" in plain(choice.roles["verdict"].name or "")
        if choice.types != (None, None):
            fitted = choice.types if earlier is not None else fit_types(choice.types, choice.ends, self._declared)
            self.types = source.types if fitted == (None, None) else fitted
        line = earlier if options.min_weight is None and "rating" in choice.roles else None
        min_weight = line.min_weight if line else options.min_weight
        if min_weight is None and "rating" in choice.roles and names_a_quantity(choice.roles["rating"].name or ""):
            min_weight = 0  # Fewer pieces than none are a return, while a view has none.
        if options.task != "recommend" and options.min_weight is None:
            self._findings.has_unread_verdicts |= any(
                holds_verdicts(each) or is_scale(each) for each in choice.profiles if each not in choice.ends
            )
        self.first = choice
        self._first_part = printable(reading.file)
        self.known = EdgeSchema(
            edge_type=source.edge_type,
            columns=choice.columns(),
            width=len(choice.profiles),
            types=(None, None) if "source_type" in choice.roles else self.types,
            directed=options.directed,
            weighted=options.weighted,
            given_columns=options.columns,
            delimiter=options.delimiter,
            header=options.header,
            min_weight=min_weight,
            top_rating=line.top_rating if line else None,
        )


def _require_one_mark(weights: Profile) -> None:
    with_comma, with_point = ([value for value in weights.values if mark in value] for mark in (b",", b"."))
    if with_comma and with_point:
        found = f"{quoted(with_comma[0])} and {quoted(with_point[0])}"
        advice = "remove the marks of thousands"
        raise Refusal("ambiguous", f"expected one decimal mark in the weights, found {found}", advice=advice)
