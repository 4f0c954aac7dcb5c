"""`infer` refuses a node file that lacks a feature of the model, and counts empty cells."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import QUICK, ROOT, shop_edges

import pglite

ITEMS = np.arange(180)
COLUMNS = {"tag": [1], "text": [[0.5, 1.5, 2.5]], "a:b": [0.5]}


@pytest.fixture(scope="module", params=[{}, {"task": "recommend"}], ids=str)
def model(request):
    """Its items have three features, and its users none."""
    floats = np.random.default_rng(0).random((180, 4))
    nodes = {"id": ITEMS, "type": ["item"] * 180, "tag": ITEMS % 6, "text": floats[:, :3].tolist(), "a:b": floats[:, 3]}
    options = {"dim": 16} if request.param else QUICK
    return pglite.train(shop_edges(), nodes=nodes, types="user,item", **options, **request.param)


def new_item(**columns):
    return {"id": [900], "type": ["item"]} | columns


@pytest.mark.parametrize(("name", "kind"), [("text", "3 real numbers"), ("a:b", "1 real number"), ("tag", "keys")])
def test_a_table_without_a_used_column_is_refused(model, name, kind):
    others = {other: values for other, values in COLUMNS.items() if other != name}
    with pytest.raises(pglite.DataError, match=rf"expected '{name}' \({kind}\).* type 'item', found only '"):
        model.infer(new_item(**others), [(1, 900)], types="user,item")


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"text": [[0.5, 1.5]]}, "expected 3 values .* found 2"),
        ({"text": ["red"]}, "expected 3 values"),
        ({"a:b": [[0.5, 1.5]]}, "expected 1 values in the float feature 'a:b', found 2"),
        ({"a:b": ["red"]}, "numbers in the feature 'a:b', found 'red'"),
    ],
)
def test_another_width_or_kind_is_refused(model, changed, words):
    with pytest.raises(pglite.DataError, match=words):
        model.infer(new_item(**COLUMNS | changed))


def test_each_file_needs_the_columns(model, write):
    Path("new").mkdir()
    write('id,type,tag,text,a:b\n900,item,1,"[0.5,1,2]",0.5\n', "new/1.csv")
    write("id,type\n900,user\n", "new/2.csv")
    assert len(model.infer("new")) == 2
    write("id,type,tag,a:b\n901,item,1,0.5\n", "new/3.csv")
    with pytest.raises(pglite.DataError, match=r"3\.csv: expected 'text'"):
        model.infer("new")


def test_empty_cells_are_counted(model, caplog):
    result = model.infer(new_item(**COLUMNS | {"text": [None], "a:b": [None]}))
    assert result["status"].to_pylist() == ["inferred"]
    assert "no value in 'text', and are placed without it: 1" in caplog.text


def test_known_nodes_and_bare_edges_need_no_features(model, caplog):
    assert len(model.infer({"id": [1, 900], "type": ["item", "user"]}, [(900, 901)], types="user,item")) == 3
    assert model.infer(edges=[(1, 900)], types="user,item")["status"].to_pylist() == ["inferred"]
    assert "placed without" not in caplog.text


def test_lines_must_name_a_float_feature_but_may_leave_keys_out(write):
    nodes = {"id": [1, 2, 3], "tag": [1, 2, 1], "place": [[0.5, 1], [1.5, 3], [0.2, 7]]}
    model = pglite.train([(1, 2), (2, 3)], nodes=nodes, **QUICK)
    with pytest.raises(pglite.DataError, match=r"new\.tsv: expected 'place'.* add 'place:nan'"):
        model.infer(write("node\t9\ttag:1\n", "new.tsv"))
    for slots in ("tag:1\tplace:nan", "place:0.5,2"):
        assert model.infer(write(f"node\t9\t{slots}\n", "new.tsv"))["status"].to_pylist() == ["inferred"]


def test_a_released_model_asks_for_its_float_feature_too():
    shutil.copytree(ROOT / "tests/models/version-2", "kept")
    with pytest.raises(pglite.DataError, match="expected 'height'"):
        pglite.load("kept/out").infer({"id": ["zoe"], "type": ["user"], "tag": ["red"], "age": [30]})
