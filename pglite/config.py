"""Every option, declared once: its name, type, range, default and help. The flags are generated from these."""

import codecs
import difflib
import os
import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
from msgspec import Meta

from pglite.errors import ConfigError, quoted

DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}  # in the order they are tried


class InputOptions(msgspec.Struct, frozen=True, kw_only=True):
    """How files become a graph."""

    directed: Annotated[bool, Meta(description="Walk each edge from source to target only.")] = False
    weighted: Annotated[bool, Meta(description="Read a weight for each edge.")] = False
    id_type: Annotated[
        Literal["auto", "int", "string"], Meta(description="Ids are uint64 or text; auto goes by the first data row.")
    ] = "auto"
    delimiter: Annotated[
        str | None, Meta(description="tab, semicolon, comma, pipe, space, or one character. Guessed if not given.")
    ] = None
    header: Annotated[
        bool | None, Meta(description="Whether each file starts with column names. Guessed if not given.")
    ] = None
    columns: Annotated[
        str | None, Meta(description="SOURCE,TARGET or SOURCE,TARGET,WEIGHT, by name or by position from 1.")
    ] = None
    encoding: Annotated[str, Meta(description="The text encoding of the files.")] = "utf-8"
    nodes: Annotated[
        str | None, Meta(description="A node file: lines of type, id and slots, or a table with a header.")
    ] = None
    node_id_column: Annotated[
        str | None, Meta(description="The name of a node table's id column. Guessed if not given.")
    ] = None
    missing_nodes: Annotated[
        Literal["create", "drop", "fail"], Meta(description="What to do about an edge end that the node file lacks.")
    ] = "create"
    float_features: Annotated[
        str | None, Meta(description="NAME:WIDTH,... The slots of the node file that hold real numbers.")
    ] = None
    max_slot_values: Annotated[
        Annotated[int, Meta(ge=1, le=100_000)] | None,
        Meta(description="Keep only a node's first N values in each slot, and count the rest."),
    ] = None
    max_bad_rows: Annotated[
        int, Meta(ge=0, le=10_000_000, description="Skip up to N bad rows, and write them with reasons to a file.")
    ] = 0
    bad_rows: Annotated[
        str | None, Meta(description="That file. If not given, bad_rows.tsv in the output or else the current folder.")
    ] = None
    threads: Annotated[
        Annotated[int, Meta(ge=1, le=1024)] | None, Meta(description="Threads. All usable cores if not given.")
    ] = None

    def __post_init__(self) -> None:
        delimiter = self.delimiter_byte
        if delimiter is not None and not (delimiter.isascii() and len(delimiter) == 1 and _separates(delimiter)):
            raise _refusal("delimiter", f"{', '.join(DELIMITERS)} or one punctuation character", self.delimiter)
        try:
            b"\0".decode(self.encoding, "ignore")
        except (LookupError, ValueError):
            raise _refusal("encoding", "a text encoding such as utf-8, cp1252 or utf-16", self.encoding) from None
        if self.columns is not None and len(self.columns.split(",")) != 2 + self.weighted:
            expected = "SOURCE,TARGET,WEIGHT" if self.weighted else "SOURCE,TARGET (a third column needs --weighted)"
            raise _refusal("columns", expected, self.columns)
        if self.bad_rows is not None and not self.max_bad_rows:
            raise ConfigError("--bad-rows needs --max-bad-rows, since no row is skipped without it")
        self.feature_widths()

    def for_nodes(self) -> Self:
        """Without the options that describe edge files only."""
        return msgspec.structs.replace(self, delimiter=None, header=None, columns=None)

    def feature_widths(self) -> dict[str, int]:
        if self.float_features is None:
            return {}
        found = [re.fullmatch(r"\s*([^:]+):([1-9][0-9]{0,4})\s*", part) for part in self.float_features.split(",")]
        widths = {match[1]: int(match[2]) for match in found if match}
        if len(widths) < len(found):
            raise _refusal("float_features", "distinct names with widths, as in age:1,place:2", self.float_features)
        return widths

    @property
    def delimiter_byte(self) -> bytes | None:
        if self.delimiter is None:
            return None
        return {**DELIMITERS, "\\t": "\t"}.get(self.delimiter, self.delimiter).encode(errors="replace")

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name == "utf-8"


class ValidateOptions(InputOptions, frozen=True, kw_only=True):
    """How files are judged."""

    strict: Annotated[bool, Meta(description="Fail on warnings too.")] = False
    dim: Annotated[int, Meta(ge=1, le=1024, description="Numbers in each embedding.")] = 128


class TrainOptions(ValidateOptions, frozen=True, kw_only=True):
    """How a graph becomes a model."""

    walks: Annotated[int, Meta(ge=1, le=1_000_000, description="Walks from each node in each epoch.")] = 10
    walk_length: Annotated[int, Meta(ge=2, le=10_000, description="Nodes in a walk, its start included.")] = 80
    window: Annotated[int, Meta(ge=1, le=256, description="Greatest distance from a node to its contexts.")] = 10
    negatives: Annotated[int, Meta(ge=1, le=100, description="Negative samples for each pair.")] = 5
    epochs: Annotated[int, Meta(ge=1, le=100_000, description="Rounds of fresh walks.")] = 1
    lr: Annotated[float, Meta(gt=0, le=1e6, description="Learning rate at the start; it falls linearly.")] = 0.025
    p: Annotated[float, Meta(ge=1e-6, le=1e6, description="node2vec's p: above 1, walks turn back less.")] = 1.0
    q: Annotated[float, Meta(ge=1e-6, le=1e6, description="node2vec's q: above 1, walks stay closer.")] = 1.0
    smooth: Annotated[
        int, Meta(ge=0, le=1000, description="Steps of averaging over neighbours; 0 gives the raw vectors.")
    ] = 10
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1, description="Seed of walks, negatives and first values.")] = 0
    shards: Annotated[int, Meta(ge=1, le=4096, description="Shards of each table.")] = 1
    overwrite: Annotated[bool, Meta(description="Replace the model in the output folder.")] = False


def check_options(
    kind: type[InputOptions], given: Mapping[str, object], *, from_text: bool = False, among: Collection[str] = ()
) -> dict[str, Any]:
    """Check names, types and ranges. `from_text` lets a string spell a number, as YAML leaves 1e-3."""
    fields = {field.name: field for field in msgspec.structs.fields(kind) if not among or field.name in among}
    checked: dict[str, Any] = {}
    for name, value in given.items():
        if name not in fields:
            near = difflib.get_close_matches(str(name), fields, n=1)
            advice = f"did you mean {near[0]}?" if near else f"the options are {', '.join(fields)}"
            raise ConfigError(f"unknown option {quoted(str(name))}; {advice}")
        if isinstance(value, np.generic):
            value = value.item()
        elif isinstance(value, os.PathLike):
            value = os.fspath(value)
        try:
            checked[name] = msgspec.convert(value, fields[name].type, strict=not from_text)
        except msgspec.ValidationError:
            raise _refusal(name, describe(fields[name].type), value) from None
    return checked


def value_type(annotation: object) -> msgspec.inspect.Type:
    """An option's type, less its help and its None."""
    info = msgspec.inspect.type_info(annotation)
    while isinstance(info, msgspec.inspect.Metadata | msgspec.inspect.UnionType):
        info = info.type if isinstance(info, msgspec.inspect.Metadata) else info.types[0]
    return info


def describe(annotation: object) -> str:
    """The values that an option takes, in words."""
    match value_type(annotation):
        case msgspec.inspect.IntType(ge=low, le=high):
            return f"a whole number from {low:,} to {high:,}"
        case msgspec.inspect.FloatType(ge=None, le=high):
            return f"a number above 0, up to {high:g}"
        case msgspec.inspect.FloatType(ge=low, le=high):
            return f"a number from {low:g} to {high:g}"
        case msgspec.inspect.LiteralType(values=values):
            return f"one of {', '.join(map(str, values))}"
        case msgspec.inspect.BoolType():
            return "true or false"
    return "text"


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _separates(delimiter: bytes) -> bool:
    return not delimiter.isalnum() and delimiter not in b'"\r\n\0'


def _refusal(name: str, expected: str, found: object) -> ConfigError:
    shown = quoted(found) if isinstance(found, str) else quoted(repr(found))[1:-1]
    return ConfigError(f"{flag(name)}: expected {expected}, found {shown}")
