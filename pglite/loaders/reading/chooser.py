"""Chooses what the columns of an edge file hold, from their names and first values, whatever the file's format."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pglite.errors import quoted
from pglite.loaders.inputs import EdgeInput
from pglite.loaders.reading import names as columns
from pglite.loaders.reading.ends import find_ends
from pglite.loaders.reading.profiles import ColumnSample
from pglite.loaders.report import Refusal

_MAX_NAMED_RIVALS = 3
_SMALLEST_MATRIX = 4


class Doubt(NamedTuple):
    """A guess that could have gone another way, as the code and the message of its warning."""

    code: str
    message: str
    line: int | None = None


@dataclass(frozen=True)
class Choice:
    """The column of each role, counted from 0. The roles are source, target, weight, time and the ends' types."""

    samples: Sequence[ColumnSample]
    roles: dict[str, int]
    doubts: Sequence[Doubt] = ()

    @property
    def unused(self) -> list[int]:
        used = self.roles.values()
        return [column for column, sample in enumerate(self.samples) if column not in used and sample.kind != "empty"]

    @property
    def end_names(self) -> tuple[str, str]:
        """The names of the source and the target, which are empty if the file gives none."""
        return self.samples[self.roles["source"]].name or "", self.samples[self.roles["target"]].name or ""

    @property
    def list_role(self) -> str | None:
        """The end whose cells hold lists of ids, if either's do."""
        return next((end for end in ("target", "source") if self.samples[self.roles[end]].kind == "list"), None)

    def label(self, column: int) -> str | int:
        """What a message calls the column: its name, or else its position from 1."""
        return (self.samples[column].name or "")[:60] or column + 1

    def labels(self) -> dict[str, str | int]:
        return {role: self.label(column) for role, column in self.roles.items()}

    def with_role(self, role: str, column: int) -> "Choice":
        return replace(self, roles=self.roles | {role: column})


def choose(samples: Sequence[ColumnSample], edges: EdgeInput, *, may_lack_times: bool = False) -> Choice:
    """What the options say is taken as given, and the rest is guessed."""
    options = edges.options
    rivals: Sequence[tuple[int, int]] = ()
    if options.columns is None:
        source, target, rivals = find_ends(samples)
        if _is_dense_matrix(samples, source, target):
            advice = "pass pglite.train a scipy sparse matrix, or if these rows are edges, pass --columns"
            raise Refusal("format", f"expected a list of edges, found what looks like an adjacency matrix; {advice}")
        choice = Choice(samples, {"source": source, "target": target})
    else:
        found = [_find_column(word, samples, "--columns") for word in options.columns.split(",")]
        if len(set(found)) < len(found):
            raise Refusal("columns", f"expected --columns to name different columns, found {quoted(options.columns)}")
        choice = Choice(samples, dict(zip(("source", "target", "weight"), found, strict=False)))
    if edges.time_column is not None:
        choice = _with_time(choice, edges.time_column, may_lack_times)
    if edges.types == (None, None) or edges.types_are_defaults:
        choice = _with_types(choice)
    if options.columns is not None:
        return choice
    weights = _likely_weights(choice)
    if options.weighted:
        choice = choice.with_role("weight", weights[0] if weights else _column_after_ids(choice))
    return replace(choice, doubts=list(_doubts(choice, edges, rivals, weights)))


def _is_dense_matrix(samples: Sequence[ColumnSample], source: int, target: int) -> bool:
    """Whether there are no more rows than columns, and most cells are zeros, even those that would be ids."""
    if not _SMALLEST_MATRIX <= len(samples[0].cells) <= len(samples):
        return False
    if any(columns.names_an_end(samples[end].name or "") for end in (source, target)):
        return False
    zero_shares = [sample.numbers.count(0) / max(len(sample.cells), 1) for sample in samples]
    return 2 * sum(zero_shares) > len(samples) and 2 * max(zero_shares[source], zero_shares[target]) > 1


def _with_time(choice: Choice, word: str, may_lack_times: bool) -> Choice:
    try:
        column = _find_column(word, choice.samples, "--holdout-by")
    except Refusal:
        if may_lack_times:
            return choice
        raise
    if column in choice.roles.values():
        message = f"expected --holdout-by to give a column that is no id or weight, found {quoted(word)}; see --columns"
        raise Refusal("columns", message)
    return choice.with_role("time", column)


def _with_types(choice: Choice) -> Choice:
    names = [sample.name or "" for sample in choice.samples]
    source_type = columns.type_column(names, choice.roles["source"])
    target_type = columns.type_column(names, choice.roles["target"])
    if source_type is None or target_type is None:
        return choice
    return choice.with_role("source_type", source_type).with_role("target_type", target_type)


def _likely_weights(choice: Choice) -> list[int]:
    """The free columns that could hold weights. If names single some out, only those."""
    samples = choice.samples
    free = [column for column in range(len(samples)) if column not in choice.roles.values()]
    named = [column for column in free if columns.names_a_weight(samples[column].name or "")]
    if named:
        return named[:1]
    numeric = [column for column in free if samples[column].is_numeric and not _holds_times(samples[column])]
    amounts = [column for column in numeric if columns.names_an_amount(samples[column].name or "")]
    after_ids = max(choice.roles["source"], choice.roles["target"])
    unexplained = []
    for column in numeric:
        sample = samples[column]
        is_id = columns.names_an_id(sample.name or "") or (sample.name and columns.names_a_row_number(sample.name))
        if (column > after_ids or sample.kind == "real") and not is_id and not sample.is_partition:
            unexplained.append(column)
    return amounts or unexplained


def _column_after_ids(choice: Choice) -> int:
    column = max(choice.roles["source"], choice.roles["target"]) + 1
    width = sum(not sample.is_partition for sample in choice.samples)
    if column >= width or column in choice.roles.values():
        raise Refusal("columns", f"expected a column of weights after the ids (--weighted), found {width} columns")
    return column


def _holds_times(sample: ColumnSample) -> bool:
    if columns.names_a_time(sample.name or ""):
        return True
    return sample.could_be_timestamps and not columns.names_an_amount(sample.name or "")


def _doubts(
    choice: Choice, edges: EdgeInput, rivals: Sequence[tuple[int, int]], weights: Sequence[int]
) -> Iterator[Doubt]:
    def flag(*chosen: int) -> str:
        return "--columns " + ",".join(str(choice.label(column)) for column in chosen)

    ends = (choice.roles["source"], choice.roles["target"])
    weight = [choice.roles["weight"]] if "weight" in choice.roles else []
    took = "took " + ", ".join(f"column {label!r} for the {role}" for role, label in choice.labels().items())
    confirm = f"confirm that with {flag(*ends, *weight)}"
    if _swaps_types(choice.end_names, edges.types):
        types = " and ".join(quoted(str(name)) for name in edges.types)
        advice = f"{confirm}, or pass {flag(*ends[::-1], *weight)}"
        yield Doubt("column-guess", f"{took}, of the types {types}, which looks swapped; {advice}")
    elif rivals:
        others = " or ".join(flag(*rival, *(set(weight) - set(rival))) for rival in rivals[:_MAX_NAMED_RIVALS])
        yield Doubt("column-guess", f"{took}; {confirm}, or choose others, such as {others}")
    elif weight and not weights and choice.samples[weight[0]].is_numeric:
        what = "a timestamp" if _holds_times(choice.samples[weight[0]]) else "an id"
        yield Doubt("column-guess", f"{took}, which looks like {what}; {confirm}, or leave out --weighted")
    elif weight and len(weights) > 1:
        yield Doubt("column-guess", f"{took}; {confirm}, or choose another, such as {flag(*ends, weights[1])}")
    elif not weight and weights and choice.samples[weights[0]].is_numeric:
        message = (
            f"column {choice.label(weights[0])!r} holds numbers and is not used; "
            "pass --weighted if they are weights, or --columns to choose the ids"
        )
        yield Doubt("unused-weights", message)


def _swaps_types(names: Sequence[str], types: tuple[str | None, str | None]) -> bool:
    """Whether the id columns are named after the ends' node types, but in the other order."""
    named_types = [columns.plain(name).removesuffix("id") for name in names]
    declared_types = [columns.plain(name or "") for name in types]
    return named_types != declared_types and named_types[::-1] == declared_types


def _find_column(word: str, samples: Sequence[ColumnSample], flag: str) -> int:
    """The column that a word of the `flag` gives: by position, by exact name, or by name in any case."""
    word = word.strip()
    names = [sample.name for sample in samples]
    if re.fullmatch(r"[0-9]{1,9}", word) and 1 <= int(word) <= len(samples):
        return int(word) - 1
    matches = [column for column, name in enumerate(names) if name == word]
    if not matches:
        matches = [column for column, name in enumerate(names) if name and name.lower() == word.lower()]
    if len(matches) == 1:
        return matches[0]
    known = " (the file has no header)"
    if any(names):
        known = f", or one of {columns.listed_names([name for name in names if name is not None])}"
    message = f"expected {flag} to give a position from 1 to {len(samples)}{known}, found {quoted(word)}"
    raise Refusal("columns", message)
