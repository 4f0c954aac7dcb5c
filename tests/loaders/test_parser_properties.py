"""The parsers against plain Python, on seeded random files, with chunk borders at every byte."""

import random
import re

import numpy as np
import pytest
from support import entries_of, slots_of

from pglite import Graph
from pglite.loaders.files import chunks
from pglite.loaders.inputs import EdgeInput, Inputs, NodeInput
from pglite.loaders.load import load
from pglite.options.inputs import InputOptions

INTEGERS = ["0", "7", "12345678", "123456789", "1234567890123456", "18446744073709551615", "5.0", "9007199254740991.00"]
NOT_INTEGERS = ["", "00", "12a", "-1", "1.5", "5.", "18446744073709551616", "9" * 30, "9007199254740992.0", "1e3", "é"]
NAMES = ["a", "New York", "x#y", "é", 'q"q', "a,b;c", "exactly8", "more than sixteen bytes", "7", "\x01", "\uffe5"]
BROKEN_NAMES = ["two\nlines", 'a,"b"\r\n\n#c']
WEIGHTS = ["1", "0.25", "2e3", ".5", "+4.", "1E-3", "0", "-0.0", "0.1234567890123456789012345", "1" + "0" * 25]
NOT_WEIGHTS = ["", "-1", "nan", "inf", "1e39", "1e-50", "1e", ".", "0x1p3", "1_0"]


def integer(text):
    match = re.fullmatch(r"(0|[1-9][0-9]*)(\.0+)?", text)
    return int(match[1]) if match and int(match[1]) < 2 ** (53 if match[2] else 64) else None


def weight(text):
    if not re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", text):
        return None
    return float(np.float32(text)) if float(text) == 0 or 1e-45 < float(text) < 3.4e38 else None


def spell(rng, fields, delimiter):
    def one(field):
        if delimiter in field or '"' in field or "\n" in field or not field or rng.random() < 0.05:
            field = '"' + field.replace('"', '""') + '"'
        return f" {field} " if rng.random() < 0.05 and "\n" not in field else field

    return delimiter.join(map(one, fields))


def join_lines(rng, lines):
    ending = rng.choice(["\n", "\r\n", "\r"])
    return rng.choice(["", "\ufeff"]) + ending.join(lines) + rng.choice(["", ending])


def loads(monkeypatch, seed, inputs, options):
    """One load for each chunk size. Size 1 puts a border after every byte."""
    for size in (1, 2 + seed % 13, 64 + seed, 1 << 20):
        monkeypatch.setattr(chunks, "CHUNK_BYTES", size)
        loaded = load(inputs, options)
        assert all(each.n_lines == each.n_rows + each.skipped.total() for each in loaded.findings.readings)
        yield loaded.graph, sorted(row.line for row in loaded.findings.bad_rows)


@pytest.mark.parametrize("seed", range(48))
def test_edge_parser(write, monkeypatch, seed):
    rng = random.Random(seed)
    delimiter, as_string, weighted = rng.choice("\t,; "), seed % 2, bool(seed // 2 % 2)
    lines, edges, bad = [], [], []
    for number in range(1, 151):
        damage = rng.random() if number > 3 else 1
        fields = rng.choices(NAMES if as_string else INTEGERS, k=2) + [rng.choice(WEIGHTS)] * weighted
        if damage < 0.05:
            lines.append(rng.choice(["", "  ", "# note", "% 1 2"]))
            continue
        if damage < 0.15:
            place = rng.randrange(len(fields))
            fields[place] = rng.choice(NOT_WEIGHTS if place == 2 else NOT_INTEGERS)
        elif damage < 0.2:
            fields = rng.choice([fields[:-1], [*fields, "9"]])
        lines.append(spell(rng, fields, delimiter))
        row = [(field or None) if as_string else integer(field) for field in fields[:2]] + list(map(weight, fields[2:]))
        if len(row) != 2 + weighted or None in row:
            bad.append(number)
        elif not weighted or row[2]:
            edges.append(tuple(row))
    options = InputOptions(
        directed=True, weighted=weighted, id_type=["int", "string"][as_string], delimiter=delimiter, header=False,
        max_bad_rows=999, threads=1 + seed % 5,
    )  # fmt: skip
    inputs = Inputs([EdgeInput(write(join_lines(rng, lines)), options)], [])
    for graph, found_bad in loads(monkeypatch, seed, inputs, options):
        assert (entries_of(Graph(graph, 1)), found_bad) == (sorted(edges), bad)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("with_types", [False, True])
def test_quoted_line_breaks_in_both_edge_parsers(write, monkeypatch, seed, with_types):
    rng = random.Random(seed)
    delimiter = rng.choice(",;|")
    types = ["t", "t"] * with_types
    lines = [delimiter.join(["source", "target", "source_type", "target_type"][: 2 + len(types)])]
    edges, bad = [], []
    for number in range(80):
        pair = rng.choices(NAMES + BROKEN_NAMES * 3, k=2)
        if number > 50 and rng.random() < 0.2:
            bad.append(len("\n".join(lines).encode().splitlines()) + 1)
            pair[1] = ""
        else:
            edges.append(tuple(pair))
        lines.append(spell(rng, pair + types, delimiter))
    options = InputOptions(directed=True, id_type="string", delimiter=delimiter, max_bad_rows=99, threads=2)
    inputs = Inputs([EdgeInput(write(join_lines(rng, lines)), options)], [])
    for graph, found_bad in loads(monkeypatch, seed, inputs, options):
        assert (entries_of(Graph(graph, 1)), found_bad) == (sorted(edges), bad)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("as_table", [False, True])
def test_node_parser(write, monkeypatch, seed, as_table):
    rng = random.Random(seed)
    lines, nodes, bad = ["type,id,a,b"] * as_table, {}, []
    for number in range(len(lines) + 1, 121):
        node_type, node_id = rng.choice("uv"), str(rng.randrange(300))
        slots = {name: rng.choices(INTEGERS[:6], k=rng.randint(1, 3)) for name in "ab" if rng.random() < 0.7}
        if number > 20 and rng.random() < 0.1:
            node_id = rng.choice(NOT_INTEGERS[1:])
        if number > 20 and rng.random() < 0.1 and not as_table:
            slots["a"] = ["1", rng.choice(NOT_INTEGERS)]
        if as_table:
            lines.append(spell(rng, [node_type, node_id, *(",".join(slots.get(name, [])) for name in "ab")], ","))
        else:
            fields = [f"{name}:{','.join(values)}" for name, values in slots.items()]
            lines.append(rng.choice(["\t", " ", "\t\t"]).join([node_type, node_id, *fields]))
        node, values = (node_type, integer(node_id)), {name: list(map(integer, each)) for name, each in slots.items()}
        if node[1] is None or node in nodes or None in values.get("a", []):
            bad.append(number)
        else:
            nodes[node] = values
    options = InputOptions(max_bad_rows=999, missing_nodes="drop", threads=1 + seed % 5)
    edges = EdgeInput(write("1 2"), options, types=("u", "v"))
    inputs = Inputs([edges], [NodeInput(write(join_lines(rng, lines), "nodes"), options)])
    for graph, found_bad in loads(monkeypatch, seed, inputs, options):
        assert (slots_of(Graph(graph, 1)), found_bad) == (nodes, bad)
