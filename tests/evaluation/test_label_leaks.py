"""A column of labels is no feature by default, and labels that were a feature are not scored."""

import logging
from pathlib import Path

import msgspec
import numpy as np
import pytest
from support import DATA, QUICK, call, sample_edges, vectors_of

import pglite
from pglite._support import disk
from pglite.model import store
from pglite.model.manifest import MANIFEST
from pglite.vectors.features.used_columns import USED_COLUMNS, label_columns

IDS = np.r_[1:361, 1001:1241]
GROUPS = IDS % 6
WORDS = np.array(["ant", "bee", "cat", "dog", "eel", "fox"])
RANDOM = np.random.default_rng(0).random((len(IDS), 4))


def train(columns, output="out", **options):
    return pglite.train(sample_edges(), output, nodes={"id": IDS, **columns}, threads=1, **QUICK | options)


def evaluated(labels=WORDS[GROUPS], ids=IDS, command="eval"):
    Path("labels.tsv").write_text("".join(f"{node}\t{label}\n" for node, label in zip(ids, labels, strict=True)))
    return call(command, "out", "--labels", "labels.tsv")


def is_refused(result):
    assert result.returncode == 0 or "that it used as the feature" in result.stderr, result.stderr
    return result.returncode != 0


def as_released():
    """Take out of the model in `out` what format version 2 did not hold."""
    manifest = store.open_model(Path("out")).manifest
    files = {name: stamp for name, stamp in manifest.files.items() if name != USED_COLUMNS}
    Path("out", MANIFEST).unlink()
    disk.write_manifest(Path("out", MANIFEST), msgspec.structs.replace(manifest, files=files))


def test_which_names_are_those_of_labels():
    labels = ["label", "Labels", "CLASS", "class_id", "target", "y", "y_true", "ground truth", "node_label"]
    others = ["category", "group", "record_label", "classroom", "year", "target_price", "day"]
    assert label_columns(dict.fromkeys(labels + others, 0)) == labels
    assert label_columns({"x": 1, "y": 1}) == []
    assert label_columns({"x": 128, "y": 1}) == ["y"]


@pytest.mark.parametrize("values", [WORDS[GROUPS], GROUPS + 0.5], ids=["keys", "floats"])
def test_a_label_column_is_used_only_if_it_is_named(values, caplog):
    caplog.set_level(logging.INFO)
    model = train({"Label": values, "size": RANDOM[:, 0]}, strict=True)
    assert "features: 'size'\n" in caplog.text
    assert (
        "'Label' is named as a label, so it is not used as a feature; to use it, pass --slots size,Label" in caplog.text
    )
    assert np.array_equal(vectors_of(model), vectors_of(train({"size": RANDOM[:, 0]}, None)))
    assert not is_refused(evaluated())
    assert "Label" in train({"Label": values}, slots="Label", overwrite=True).report["features"]
    assert is_refused(evaluated())
    assert is_refused(evaluated(command="report"))


@pytest.mark.parametrize(
    "columns",
    [
        {"topic": (GROUPS * 5 + 2) % 6},
        {"topic": GROUPS * 0.25},
        {"topic": np.eye(6)[GROUPS].tolist()},
        {"profile": np.c_[RANDOM, GROUPS].tolist()},
        {f"is_{word}": group == GROUPS for group, word in enumerate(WORDS[:5])},
        {"topic": [None if node % 5 else f"t{node % 6}" for node in IDS]},
        {"topic": np.where(IDS % 5, "unknown", WORDS[GROUPS])},
        {"topic": np.where(IDS % 199, GROUPS, 0)},
    ],
    ids=["renumbered", "numeric", "one-hot", "among floats", "dummies", "partly empty", "partly unknown", "corrected"],
)
def test_labels_that_were_a_feature_are_refused(columns):
    train(columns)
    assert is_refused(evaluated())
    assert is_refused(evaluated(WORDS[GROUPS][:200], IDS[:200]))


@pytest.mark.parametrize("options", [{"smooth": 0}, {"feature_mix": "off"}], ids=str)
def test_a_trained_list_of_labels_is_refused_in_a_saved_model(options):
    train({"topics": [[node % 6, 6 + node % 5][:: 1 if node % 7 else -1] for node in IDS]}, None, **options).save("out")
    assert is_refused(evaluated([f"a{node % 6},b{node % 5}" for node in IDS]))


@pytest.mark.parametrize(
    "columns",
    [
        {"guess": np.where(RANDOM[:, 0] < 0.95, GROUPS, (GROUPS + 1) % 6)},
        {"finer": IDS % 12, "coarser": IDS % 2},
        {"text": (np.eye(6)[GROUPS] + 0.01 * RANDOM[:, :1]).tolist()},
        {"knows_two": np.minimum(GROUPS, 2)},
    ],
    ids=["mostly right", "finer and coarser", "embedding", "some classes"],
)
def test_labels_that_features_only_predict_are_scored(columns):
    train(columns)
    assert not is_refused(evaluated())


def test_rare_labels_do_not_match_a_rare_flag():
    train({"flag": IDS % 100 == 1})
    assert not is_refused(evaluated(IDS % 100 == 2))


def test_labels_of_other_nodes_than_those_that_had_them_are_scored():
    train({"label": [int(node % 6) if node < 1000 else None for node in IDS]}, slots="label")
    assert not is_refused(evaluated(GROUPS[360:], IDS[360:]))


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"class": GROUPS}, True),
        ({"y": GROUPS * 1.5}, True),
        ({"animal": np.char.upper(WORDS[GROUPS])}, True),
        ({"weekday": IDS // 7 % 6, "class": IDS % 2}, False),
    ],
    ids=["name", "name of a float", "spelling", "honest"],
)
def test_a_released_model_is_judged_by_names_and_spellings(columns, expected):
    train(columns, slots=",".join(columns))
    as_released()
    assert is_refused(evaluated()) == expected


def test_a_warm_start_keeps_a_label_that_its_model_used_until_told_otherwise(caplog):
    columns = {"label": GROUPS, "size": IDS % 7}
    train(columns, slots="label,size", feature_mix="off")
    as_released()
    assert "label" in train(columns, warm_start="out").report["features"]
    assert is_refused(evaluated())
    assert "label" not in train(columns, warm_start="out", slots="size").report["features"]
    # The ids were trained together with the label, so the vectors still know it.
    assert is_refused(evaluated())


def test_the_sample_labels_are_scored():
    pglite.train(DATA / "config.yaml", "out", **QUICK)
    assert not is_refused(call("eval", "out", "--labels", DATA / "labels.tsv"))
