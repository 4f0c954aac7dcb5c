"""The options that say how files become a graph."""

import codecs
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, Self

from pglite.errors import ConfigError, quoted
from pglite.options.declaration import Declarations, Options, Trait, declared, having, only, option, refusal

# When the delimiter is guessed, these are tried in this order.
DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}
DOUBLE_COLON = b"\xff"  # The parsers take a delimiter as one byte, and this one stands for "::".

_EDGES = Trait.ON_EDGES
_LAYOUT = Trait.ON_EDGES | Trait.LAYOUT
_NODES = Trait.ON_NODE_FILE


class InputOptions(Options):
    task: Literal["similarity", "recommend"] = option(
        "similarity", "similarity places like nodes close together; recommend ranks each node's likely edges.", _EDGES
    )
    directed: bool = option(False, "Walk each edge from source to target only.", _EDGES)
    weighted: bool = option(False, "Read a weight for each edge.", _EDGES)
    id_type: Literal["auto", "int", "string"] = option("auto", "Ids are uint64 or text; auto goes by the first rows.")
    delimiter: str | None = option(
        None, "tab, semicolon, comma, pipe, space, :: or one character. Guessed if not given.", _LAYOUT
    )
    header: bool | None = option(None, "Whether each file starts with column names. Guessed if not given.", _LAYOUT)
    columns: str | None = option(None, "SOURCE,TARGET[,WEIGHT], by name or by position from 1.", _LAYOUT | Trait.LIST)
    types: str | None = option(
        None, "SOURCE_TYPE,TARGET_TYPE. With user,item, user 1 is not item 1.", _LAYOUT | Trait.LIST
    )
    time_column: str | None = option(None, "The column of the edges' times, or none. Guessed if not given.", _EDGES)
    relation_column: str | None = option(
        None, "The column of the edges' relations, or none. Guessed if not given.", _EDGES
    )
    min_weight: float | None = option(
        None, "A row with a lower rating or weight is seen but not liked.", _EDGES, within=(-1e30, 1e30)
    )
    encoding: str = option("utf-8", "The text encoding of the files.")
    nodes: str | None = option(None, "A node file: lines of type, id and slots, or a table with a header.", Trait.PATH)
    node_id_column: str | None = option(None, "The name of a node table's id column. Guessed if not given.", _NODES)
    nodes_type: str | None = option(
        None, "The type of all nodes in a node table. Guessed if the table names none.", _NODES
    )
    missing_nodes: Literal["create", "drop", "fail"] = option(
        "create", "What to do about an edge end that the node file lacks.", _NODES | _EDGES
    )
    float_features: str | None = option(
        None, "NAME:WIDTH,... Slots that hold real numbers, or with width 0 keys.", _NODES | Trait.LIST
    )
    split_slots: str | None = option(
        None, "NAME,... Cut these slots' text at |, or with NAME:DELIMITER at that.", _NODES | Trait.LIST
    )
    max_slot_values: int | None = option(
        None, "Keep only a node's first N values in each slot, and count the rest.", _NODES, within=(1, 100_000)
    )
    max_bad_rows: int = option(
        0, "Skip up to N bad rows, and write them with reasons to a file.", within=(0, 10_000_000)
    )
    bad_rows: str | None = option(
        None,
        "That file. If not given, bad_rows.tsv in the output or else the current folder.",
        Trait.PATH | Trait.ONE_RUN,
        needs="max_bad_rows",
    )
    threads: int | None = option(
        None, "Threads. All usable cores if not given.", Trait.ONE_RUN | Trait.NEUTRAL, within=(1, 1024)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        delimiter = self.delimiter_byte
        if delimiter is not None and not _is_valid_delimiter(delimiter):
            raise refusal("delimiter", f"{', '.join(DELIMITERS)}, :: or one punctuation character", self.delimiter)
        try:
            b"\0".decode(self.encoding, "ignore")  # Unlike codecs.lookup, this refuses codecs such as base64 too.
        except (LookupError, ValueError):
            raise refusal("encoding", "a text encoding such as utf-8, cp1252 or utf-16", self.encoding) from None
        n_columns = (
            (3,) if self.weighted else (2, 3) if self.min_weight is not None or self.task == "recommend" else (2,)
        )
        if self.columns is not None and len(self.columns.split(",")) not in n_columns:
            expected = "SOURCE,TARGET,WEIGHT" if self.weighted else "SOURCE,TARGET (or three, to train with --weighted)"
            raise refusal("columns", expected, self.columns)
        if self.nodes_type == "":
            raise refusal("nodes_type", "a node type", "")
        self.end_types()  # This and the next two raise if their option is malformed.
        widths = self.feature_widths()
        for name in self.slot_separators():
            if widths.get(name):
                raise ConfigError(f"{quoted(name)} is a float feature (--float-features)", subject="--split-slots")

    def end_types(self) -> tuple[str, str] | None:
        """The node types of sources and of targets, if --types names them."""
        if self.types is None:
            return None
        names = [name.strip() for name in self.types.split(",")]
        if len(names) != 2 or not all(names):
            raise refusal("types", "two node types, as in user,item", self.types)
        return names[0], names[1]

    def for_nodes(self) -> Self:
        """The options for reading node files, without those that describe edge files only."""
        return replace(self, delimiter=None, header=None, columns=None)

    def feature_widths(self) -> dict[str, int]:
        """The declared width of each float feature. A slot that is declared to hold keys has the width 0."""
        if self.float_features is None:
            return {}
        widths = {}
        for part in self.float_features.split(","):
            match = re.fullmatch(r"\s*(?P<name>[^:]+):(?P<width>0|[1-9][0-9]{0,4})\s*", part)
            if match is None or match["name"] in widths:
                expected = "distinct names with widths, as in age:1,place:2"
                raise refusal("float_features", expected, self.float_features)
            widths[match["name"]] = int(match["width"])
        return widths

    def declaring(self, widths: Mapping[str, int]) -> Self:
        """The same options, with these widths for the slots that have none yet and whose names the option can spell."""
        spellable = {name: width for name, width in widths.items() if re.fullmatch(r"[^\s:,][^:,]*", name)}
        parts = [f"{name}:{width}" for name, width in (spellable | self.feature_widths()).items()]
        return replace(self, float_features=",".join(parts) or None)

    def slot_separators(self) -> dict[str, str]:
        """The character at which each slot of --split-slots is cut."""
        if self.split_slots is None:
            return {}
        separators = {}
        for part in self.split_slots.split(","):
            name, _, delimiter = part.strip().partition(":")
            separator = DELIMITERS.get(delimiter or "pipe", delimiter)
            if not name or name in separators or len(separator) != 1:
                raise refusal("split_slots", "distinct names, as in genres,title:space,tags:comma", self.split_slots)
            separators[name] = separator
        return separators

    @property
    def delimiter_byte(self) -> bytes | None:
        if self.delimiter is None:
            return None
        if self.delimiter == "\\t":  # A shell passes \t on as two characters.
            return b"\t"
        if self.delimiter == "::":
            return DOUBLE_COLON
        character = DELIMITERS.get(self.delimiter, self.delimiter)
        return character.encode(errors="replace")

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name == "utf-8"


INPUT_OPTIONS = declared(InputOptions)
LAYOUT_OPTIONS = having(INPUT_OPTIONS, Trait.LAYOUT)


def query_options(*others: str) -> Declarations:
    """The options of a command that reads edges for a trained model, which has settled all but these."""
    return only(INPUT_OPTIONS, {*LAYOUT_OPTIONS, "encoding", "threads", *others})


def _is_valid_delimiter(delimiter: bytes) -> bool:
    if delimiter == DOUBLE_COLON:
        return True
    if len(delimiter) != 1 or not delimiter.isascii():
        return False
    return not delimiter.isalnum() and delimiter not in b'"\r\n\0'
