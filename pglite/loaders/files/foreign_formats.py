"""Names the formats that pglite does not read, and says how to convert each."""

import re

from pglite.loaders.files.input_file import InputFile
from pglite.loaders.report import Refusal


def _with_networkx(reader: str) -> str:
    return f"convert it with networkx.write_edgelist(networkx.{reader}(path), 'edges.tsv', delimiter='\\t')"


_UNPACK = "unpack it first"
_FROM_PYTHON = "load it in Python, and pass the result to pglite.train"

# Each has the format's name, and the way to a file that is read.
_BY_SUFFIX = {
    **dict.fromkeys((".xlsx", ".xls", ".ods"), ("a spreadsheet", "save it as CSV")),
    **dict.fromkeys((".tar", ".tgz", ".7z", ".rar"), ("an archive", _UNPACK)),
    **dict.fromkeys((".npy", ".npz"), ("a NumPy file", _FROM_PYTHON)),
    **dict.fromkeys((".pkl", ".pickle", ".gpickle", ".pt"), ("a pickle", _FROM_PYTHON)),
    **dict.fromkeys((".orc", ".avro"), ("an ORC or Avro file", "export it as Parquet")),
    ".metis": ("METIS", "write each line's number before it, drop the first line, and name the file .adjlist"),
}
# These are matched against the first row that is no comment.
_BY_FIRST_ROW = {
    rb"(?i)\*(vertices +\d|network\b)": ("Pajek", _with_networkx("read_pajek")),
    rb'graph\s*(\[|$)|Creator\s+"': ("GML", _with_networkx("read_gml")),
    rb"(strict +)?(di)?graph\b[^\t,]*\{": ("Graphviz's DOT", _with_networkx("nx_pydot.read_dot")),
    rb"(?i)nodedef>": ("Gephi's GDF", "export its edge table as CSV"),
    rb"(?i)dl[ ,]+n *= *\d": ("UCINET's DL", "export an edge list"),
    rb"MATLAB \d\.\d MAT-file": ("a MATLAB file", _FROM_PYTHON),
}
# These are searched for near the start of the file.
_BY_MARK = {
    rb"<graphml[\s>]": ("GraphML", _with_networkx("read_graphml")),
    rb"<gexf[\s>]": ("GEXF", _with_networkx("read_gexf")),
    rb"(?m)^p (edge|sp|col) +\d+ +\d+\s*$": ("DIMACS", "keep the lines that start with e or a, and pass --columns 2,3"),
    rb"(?i)^\s*<(!doctype html|html[\s>])": ("a web page", "the download may have failed"),
}
_MARK_BYTES = 4096


def refuse_by_name(file: InputFile) -> None:
    if file.suffix in _BY_SUFFIX:
        raise not_read(*_BY_SUFFIX[file.suffix])


def refuse_by_content(first_row: bytes, head: bytearray) -> None:
    for pattern, (name, advice) in _BY_MARK.items():
        if re.search(pattern, head[:_MARK_BYTES]):
            raise not_read(name, advice)
    for pattern, (name, advice) in _BY_FIRST_ROW.items():
        if re.match(pattern, first_row.lstrip(b"\xef\xbb\xbf \t")):
            raise not_read(name, advice)


def not_read(name: str, advice: str) -> Refusal:
    return Refusal("format", f"expected rows of ids, found {name}, which is not read", advice=advice)
