"""Which columns of a node table are quantities and which are keys, and that a model keeps the answer."""

import datetime as dt
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from support import QUICK, ROOT, problems_of, slots_of

import pglite
from pglite.loaders.files import chunks
from pglite.loaders.nodes import node_tables

N_NODES = 1200
IDS = np.arange(N_NODES)
RING = [(node, (node + 1) % N_NODES) for node in range(N_NODES)]
RANDOM = np.random.default_rng(0)
COUNTS = RANDOM.lognormal(4, 1.5, N_NODES).astype(np.int64)
DAYS = [dt.date(2021, 1, 1) + dt.timedelta(int(day)) for day in RANDOM.integers(0, 900, N_NODES)]
COLUMNS = {
    "x": (COUNTS, "float"),
    "x2": (RANDOM.poisson(30, N_NODES), "float"),
    "n_tags": (RANDOM.integers(0, 4, N_NODES), "float"),
    "reviewCount": (RANDOM.integers(0, 4, N_NODES), "float"),
    "opened": (DAYS, "float"),
    "x3": (RANDOM.integers(0, 40, N_NODES), "int"),
    "x4": (RANDOM.integers(10_000, 99_999, 60)[RANDOM.zipf(1.3, N_NODES) % 60], "int"),
    "x5": (RANDOM.integers(0, 2, N_NODES), "int"),
    "x6": (RANDOM.poisson(0.1, N_NODES), "float"),
    "zip": (RANDOM.integers(10_000, 99_999, N_NODES), "int"),
    "order_id": (COUNTS, "int"),
}


def kinds_of(nodes, **options):
    report = pglite.validate(RING, nodes=nodes, **options)
    assert report.ok, report.problems
    return {name: slot["kind"] for name, slot in report.summary["slots"].items()}


def values_of(cells, **options):
    graph = pglite.load_graph([(0, 1)], nodes={"id": list(range(len(cells))), "x": cells}, **options)
    return [slots.get("x", [None])[0] for slots in slots_of(graph).values()]


@pytest.mark.parametrize("has_gap", [False, True])
def test_kinds_are_the_same_in_every_format_with_or_without_a_gap(has_gap):
    gap = (IDS == 7) & has_gap
    table = pa.table({"id": IDS, **{name: pa.array(cells, mask=gap) for name, (cells, _) in COLUMNS.items()}})
    floats = {name: np.where(gap, np.nan, cells) for name, (cells, _) in COLUMNS.items() if name != "opened"}
    pq.write_table(table, "nodes.parquet", row_group_size=7)
    pyarrow.csv.write_csv(table, "nodes.csv")
    for nodes in (table, "nodes.parquet", "nodes.csv", {"id": IDS, "opened": DAYS, **floats}):
        assert kinds_of(nodes) == {name: kind for name, (_, kind) in COLUMNS.items()}


def test_an_option_overrides_the_guess():
    nodes = {"id": IDS, "x": COUNTS, "zip": COUNTS}
    assert kinds_of(nodes, float_features="x:0,zip:1") == {"x": "int", "zip": "float"}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("chunk_bytes", [64, 1 << 20])
def test_a_late_row_counts_wherever_chunks_end(write, monkeypatch, threads, chunk_bytes):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
    rows = "".join(f"{node},{node % 3},01/02/2024,{'padding' * 20}\n" for node in IDS[:-1])
    nodes = write(f"id,x,seen,note\n{rows}{IDS[-1]},0.5,13/02/2024,a\n", "nodes.csv")
    slots = slots_of(pglite.load_graph(RING, nodes=nodes, threads=threads))
    assert slots["node", IDS[-1]]["x"] == [0.5]
    assert slots["node", IDS[-1]]["seen"][0] - slots["node", 0]["seen"][0] == 12


def test_a_large_input_is_settled_before_its_end_and_read_whole(monkeypatch):
    table = pa.table({"id": IDS, "x": COUNTS, "late": pa.array(COUNTS + 0.5, mask=IDS < 1100)})
    expected = slots_of(pglite.load_graph(RING, nodes=table))
    monkeypatch.setattr(node_tables, "WAITING_BYTES", 1)
    assert slots_of(pglite.load_graph(RING, nodes=pa.Table.from_batches(table.to_batches(50)))) == expected


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%b %d, %Y", "%d-%b-%y"])
def test_dates_are_days_since_1970(form):
    expected = [(day - dt.date(1970, 1, 1)).days for day in DAYS[:50]]
    assert values_of([day.strftime(form) for day in DAYS[:50]]) == values_of(DAYS[:50]) == expected


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_times_that_are_seconds_apart_stay_apart(zone):
    times = pa.array((1_700_000_000 + np.arange(5)) * 10**9, pa.timestamp("ns", zone))
    assert np.diff(values_of(times)) * 86_400 == pytest.approx([1] * 4, abs=0.02)


def test_an_open_order_of_day_and_month_is_refused_unless_the_column_is_unused():
    nodes = {"id": [0, 1], "seen": ["01/02/2024", "03/02/2024"], "tag": ["a", "b"]}
    (problem,) = pglite.validate([(0, 1)], nodes=nodes).problems
    assert (problem.severity, "--float-features seen:0" in problem.message) == ("error", True)
    assert pglite.validate([(0, 1)], nodes=nodes, float_features="seen:0").ok
    pglite.train([(0, 1)], nodes=nodes, slots="tag", **QUICK)


@pytest.mark.parametrize(
    ("cell", "code"), [("#DIV/0!", "feature-gap"), ("9 lb", "bad-feature"), ("1..5", "bad-feature")]
)
def test_one_bad_cell_is_a_gap_or_a_bad_row(cell, code):
    cells = [f"{count} kg" for count in COUNTS]
    cells[40] = cell
    report = pglite.validate(RING, nodes={"id": IDS, "x": cells})
    assert [each for each in problems_of(report) if each[0] != "missing-node"] == [(code, 41)]
    assert report.summary["slots"]["x"]["kind"] == "float"


@pytest.fixture(scope="module")
def night():
    nodes = {
        "id": IDS,
        "x": COUNTS,
        "mass": [f"{count} kg" for count in COUNTS[::-1]],
        "seen": [day.strftime("%d/%m/%Y") for day in DAYS],
        "genres": ["a|b", "b", "c|a"] * (N_NODES // 3),
    }
    return nodes, pglite.train(RING, nodes=nodes, **QUICK)


def test_a_few_new_nodes_are_read_as_the_model_s_were(night, caplog):
    model = pickle.loads(pickle.dumps(night[1]))
    new = {"id": [5000], "x": [3], "mass": ["5 kg"], "genres": ["b|c"]}
    day_first, iso = (model.infer(new | {"seen": [day]})["embedding"] for day in ("01/02/2022", "2022-02-01"))
    assert day_first == iso
    assert not caplog.text
    with pytest.raises(pglite.DataError, match="numbers in 'kg' in the feature 'mass', found '5 lb'"):
        model.infer(new | {"seen": ["01/02/2022"], "mass": ["5 lb"]})


def test_a_loaded_graph_hands_its_reading_to_the_model(night):
    model = pglite.train(pglite.load_graph(RING, nodes=night[0]), **QUICK)
    new = {"id": [5000], "x": [3], "mass": ["5 kg"], "seen": ["01/02/2022"], "genres": ["b|c"]}
    assert model.infer(new)["status"].to_pylist() == ["inferred"]


def test_a_warm_start_guesses_only_new_columns(night):
    nodes, model = night
    tonight = nodes | {"x": IDS % 3, "seen": ["01/02/2022", "02/02/2022"] * (N_NODES // 2), "new": COUNTS}
    features = pglite.train(RING, nodes=tonight, warm_start=model, gate=False).report["features"]
    assert [name for name, each in features.items() if each["kind"] != "float"] == ["genres"]
    assert features["genres"]["distinct"] == 3


@pytest.mark.parametrize(("name", "cell"), [("mass", "5 lb"), ("mass", 5), ("x", "many"), ("seen", "12/31/2022")])
def test_a_column_that_no_longer_fits_is_refused(night, name, cell):
    nodes, model = night
    with pytest.raises(pglite.DataError, match=f"'{name}', found '{cell}'.* without --warm-start"):
        pglite.train(RING, nodes=nodes | {name: [cell] * N_NODES}, warm_start=model)


def test_a_released_model_keeps_its_kinds():
    shutil.copytree(ROOT / "tests/models/version-2", "kept")
    new = {"id": ["zoe"], "type": ["user"], "tag": ["red"], "age": [30], "height": [2]}
    assert pglite.load("kept/out").infer(new)["status"].to_pylist() == ["inferred"]
