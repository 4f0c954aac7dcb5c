"""Fuzzes the loaders under AddressSanitizer and UndefinedBehaviorSanitizer. Needs Linux, GCC and Cython.

python scripts/fuzz_parsers.py [SECONDS] [SEED]

Makes an instrumented copy of the package as sanitize.py does, and feeds it mutated edge and node files. A sanitizer
report, an exception, or a line missing from a file's account fails the run and prints the input.
"""

import random
import sys
import time
from pathlib import Path

from sanitize import ROOT, instrumented_copy, run_python

TOKENS = [
    *(b"\t", b",", b";", b" ", b"|", b":", b"\n", b"\r", b"\r\n", b'"', b'""', b"#", b"%", b"[", b"]", b"'", b"\0"),
    *(b"\xef\xbb\xbf", b"\xff", "é".encode(), b"0", b".0", b"-", b"e9", b"nan", b"18446744073709551615", b"9" * 40),
    *(b"::", b"(", b")", b"{", b"}", b',"', b"e+05", b"\x01"),
    *(b"2024-02-30", b" 9:05", b"T23:59:60.5Z", b" PM", b"13/1/24", b"\\N", b"true", b"$", b" kg", b"rating", b"time"),
    *(b"id", b"type", b"src", b"dst", b"weight", b"at:1,2", b"x" * 4097),
]
EDGE_SEEDS = [
    b"1\t2\n2\t3\n" * 12,
    b"a b 0.5\nb c 2\n" * 8,
    b'src,dst,weight\n"a""b",c,1e0\n' + b"long name,c,1\n" * 9,
    b"src,dst,note\n" + b'1,2,"two\r\nlines"\n1.0e+01,1.2E7,\n' * 4,
    b"1::2::5\n2::3::4\n" * 5,
    b"1;2;0,5\n2;3;1\n" * 5,
    b"%%MatrixMarket matrix coordinate real general\n3 3 2\n1 2 0.5\n2 3 1\n",
    b"1 2 {'weight': 2}\n2 3 {}\n" * 4,
    b"('a', 'b')\n('b', 'c')\n" * 4,
    b"1 2 3 4\n2 3\n3\n4 1 2\n",
    b"1: 2, 3\n2:\n3: 1\n",
    b'user,items,weight\n1,"[2, 3]",1\n2,[],2\n3,[4],0\n',
    b"source,source_type,target,target_type\n" + b"1,u,1,i\na,t,1,u\n" * 3,
    b'"from" "to"\n"1" 5 6\n"2" 6 7\n',
    b'{"src": 1, "dst": [2, 3]}\n{"src": 2, "dst": []}\n',
    b"userId,movieId,rating,timestamp\n" + b"1,1,4.5,1650000000\n2,1,1,1650000001000\n1,2,,\n" * 3,
    b"at;event;user;item;liked\n" + b'1/2/2024 9:05;view;u1;85123A;true\n"13/2/2024 10:00:01";"b""uy";u2;7;no\n' * 3,
    b"a knows b 2024-01-05T10:00:00.25Z\nb likes a 2024-01-06T10:00:00+01:00\n" * 4,
    b"txn_id,payer,payee,amount\n9000,1,2,1.5\n9001,2,3,-4\n9007,3,1,0\n",
    b"x_id,x_type,relation,y_id,y_type,weight\n" + b"1,drug,treats,1,disease,0\n2,drug,causes,1,disease,2\n" * 2,
    b"%%MatrixMarket matrix coordinate real symmetric\n3 3 3\n2 1 0.5\n3 3 0\n3 1 2\n",
    "src\tdst\n1\t2\n".encode("utf-16"),
]
NODE_SEEDS = [
    b'item_id,type,price,n_sold,opened,genres\n1,TV,$4.70,"1,200",14/01/2023,a|b\n2,Film,$5,#DIV/0!,2/1/2023 9:05,b\n',
    b"u\t1\t11:1,2\tat:0.5,1\ni\ta b\t11:3\nu 2 12:0\n",
    b'id,type,s,at\n1,u,"[\'a\', 2]","1,2"\n2,i,3|4,\n',
]


def mutated(rng: random.Random, seeds: list[bytes]) -> bytes:
    data = bytearray(rng.choice(seeds))
    for _ in range(rng.choice([0, 1, 2, 4, 16])):
        at = rng.randint(0, len(data))
        start = rng.randint(0, len(data))
        piece = rng.choice(
            [rng.choice(TOKENS), rng.choice(TOKENS) * 3, data[start : start + 30], rng.randbytes(1), b""]
        )
        data[at : at + rng.choice([0, 0, 1, 5, 999])] = piece
    return bytes(data)


def fuzz(seconds: float, seed: int) -> None:
    import numpy as np

    import pglite
    from pglite._core.parsing.cell_parser import CellChunk
    from pglite._core.parsing.clocks import split_clocks
    from pglite._core.parsing.edge_parser import EdgeChunk
    from pglite._core.parsing.node_parser import NodeChunk
    from pglite.loaders.files import chunks

    assert Path(pglite.__file__).is_relative_to(Path.cwd()), "the instrumented copy is not the one imported"
    cases = [path.read_bytes() for path in sorted((ROOT / "tests/inputs").glob("*.?sv"))]
    rng, deadline, n_runs = random.Random(seed), time.monotonic() + seconds, 0
    while time.monotonic() < deadline:
        edges, nodes = mutated(rng, EDGE_SEEDS * 4 + cases), mutated(rng, NODE_SEEDS * 8 + cases)
        choices = {"weighted": [True], "header": [True, False], "id_type": ["int", "string"], "max_bad_rows": [3, 99]}
        choices |= {"task": ["recommend"], "directed": [True], "types": ["user,item"]}
        if rng.random() < 0.2:
            choices |= {"time_column": ["1", "3", "4"], "relation_column": ["2", "none"], "min_weight": [0, 3]}
        if rng.random() < 0.5:
            choices |= {"float_features": ["at:2"], "missing_nodes": ["drop", "fail"], "max_slot_values": [1]}
        options = {name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.3}
        options |= {"nodes": "nodes"} if "float_features" in choices else {}
        chunks.CHUNK_BYTES = rng.choice([1, 7, 100, 4096])
        Path("case.txt").write_text(repr((edges, nodes, options, chunks.CHUNK_BYTES)))

        # Straight into the parsers, in arrays with no slack after them, and without the check for UTF-8.
        for delimiter in b"\t,; \xff":
            columns, as_string = rng.choice([(0, 1, -1), (0, 1, 2), (2, 0, -1)]), tuple(rng.choices([False, True], k=2))
            others = rng.sample(range(5), rng.randint(0, 3))
            chunk = EdgeChunk(
                np.array(bytearray(edges or b"1")), delimiter, columns, max(columns) + 1, 9, as_string, others
            )
            for other in range(len(others)):
                offsets, text = chunk.cells(other)
                split_clocks(offsets, text[: offsets[-1]].copy())
            CellChunk(np.array(bytearray(edges or b"1")), delimiter, rng.randint(1, 3), rng.randint(2, 9))
            NodeChunk(np.array(bytearray(nodes or b"1")), rng.choice([0, delimiter]), rng.randint(1, 5), [b"at"])

        Path("edges").write_bytes(edges)
        Path("nodes").write_bytes(nodes)
        report = pglite.validate("edges", **options)
        for file in report.files:
            assert file["lines"] == file["rows"] + sum(file["skipped"].values()), file
        if report.ok:
            # An input is no change from itself, though its times stand still.
            assert set(pglite.validate("edges", against=report, **options).counts) <= {"stale", *report.counts}
        n_runs += 1
    print(f"{n_runs:,} inputs, no finding")


def build_and_run(seconds: float, seed: int) -> int:
    with instrumented_copy() as copy:
        code = f"from fuzz_parsers import fuzz; fuzz({seconds}, {seed})"
        status = run_python(copy, ["-c", code])
        if status and (copy / "case.txt").exists():
            print("edges, nodes, options, chunk size:", (copy / "case.txt").read_text())
        return status


if __name__ == "__main__":
    sys.exit(build_and_run(float((sys.argv[1:] or [60])[0]), int((sys.argv[2:] or [0])[0])))
