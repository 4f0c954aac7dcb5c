"""Writes a new format version's samples in tests/models. The folder of a released version never changes.

python scripts/make_kept_model.py
"""

import json
import os
from pathlib import Path

import pglite
from pglite.model import store
from pglite.model.manifest import VERSION

CONFIG = """\
edges: [{name: buys, source: user, target: item, path: buys.tsv}]
nodes: nodes.csv
dim: 4
shards: 2
output_types: user
"""
# Each kind of run that stores something of its own has a suffix for its folder, and more lines for its config.
WALKS = "walks: 2\nwalk_length: 8\noptimizer: adagrad\n"
KINDS = {
    "": WALKS,
    "-16-bit": f"{WALKS}precision: 16\n",
    "-gnn": f"{WALKS}gnn: gat\nfeature_mix: 'off'\n",
    "-recommend": "task: recommend\nholdout: 0.3\n",
    "-history": "task: recommend\n",
    "-relations": "task: recommend\n",
    "-kinds": "task: recommend\n",
    "-companions": "task: recommend\n",
}
MODELS = Path(__file__).absolute().parents[1] / "tests/models"


def with_times(buys: list[str], night: int) -> list[str]:
    """More rows are added, since times are learned only from enough of them."""
    others = [f"u{user}\t{3 + (user + step) % 9}\n" for step in range(5 + night) for user in range(30)]
    return ["user\titem\ttime\n", *(f"{row[:-1]}\t{time}\n" for time, row in enumerate(buys + others))]


def with_bundles(buys: list[str]) -> list[str]:
    """More rows are added, in which items go together in more groups than the vectors can tell apart."""
    bundles = [(user, bundle % 40) for user in range(300) for bundle in (user, user * user // 7)]
    return buys + [
        f"u{user}\t{3 + 6 * bundle + (user // 40 + step) % 6}\n" for user, bundle in bundles for step in range(4)
    ]


def with_relations(rows: list[str]) -> list[str]:
    """Every third row below the header is a purchase, and the others are views."""
    events = ["event", *("view" if place % 3 else "buy" for place in range(len(rows) - 1))]
    return [f"{row[:-1]}\t{event}\n" for row, event in zip(rows, events, strict=True)]


def write_model(folder: Path, config: str) -> None:
    folder.mkdir(parents=True)
    os.chdir(folder)
    has_times = folder.name.endswith(("history", "kinds"))
    asked = {"relation": "buy"} if folder.name.endswith(("relations", "kinds")) else {}
    has_bundles = folder.name.endswith("companions")
    has_lists = has_times or has_bundles or bool(asked)
    Path("config.yaml").write_text(config.replace("output_types: user\n", "") if has_lists else config)
    Path("new.tsv").write_text("type\tid\ttag\tage\theight\nuser\tzoe\tred\t30\t1.7\n")
    for users, options in ((["ann", "bo", "cy"], {}), (["al", "bo", "cy"], {"warm_start": "out", "gate": False})):
        buys = [f"{user}\t{item}\n" for n, user in enumerate(users) for item in (n, 2**64 - 1)]
        buys = with_times(buys, bool(options)) if has_times else ["user\titem\n", *buys] if asked else buys
        Path("buys.tsv").write_text(
            "".join(with_relations(buys) if asked else with_bundles(buys) if has_bundles else buys)
        )
        rows = [
            f"user,{user},{tag},{age},1.{age}5"
            for user, tag, age in zip(users, ("red", "blue", "red"), (30, 0, 41), strict=True)
        ]
        rows += ["user,lone,,,", *(f"item,{item},,," for item in (0, 1, 2, 2**64 - 1))]
        Path("nodes.csv").write_text("\n".join(["type,id,tag,age,height", *rows, ""]))
        model = pglite.train("config.yaml", "out", **options)
    stored = store.open_model(Path("out"))
    tables = {
        f"{space.name}/{role}": stored.read_table(space.name, role)
        for space in stored.manifest.spaces
        for role in space.tables
    }
    expected = {
        "embeddings": model.embeddings().to_pydict(),
        "inferred": model.infer("new.tsv")["embedding"][0].as_py(),
        "tables": {
            name: dict(zip(map(str, table.keys()), table.get(table.keys())[0].tolist(), strict=True))
            for name, table in tables.items()
        },
    }
    if has_lists:
        expected["asked"] = asked
        expected["lists"] = model.recommend(edges=[("bo", 3), ("zoe", 5)], k=3, **asked)["score"].to_pylist()
    Path("expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    for suffix, lines in KINDS.items():
        folder = MODELS / f"version-{VERSION}{suffix}"
        if not folder.exists():
            write_model(folder, CONFIG + lines)
