"""A few extreme values must not move the other nodes' vectors, and rare values must still count."""

import numpy as np
import pytest
from vectors.test_features import (
    GROUPS,
    IDS,
    N_GROUPS,
    N_NODES,
    accuracy,
    edges_where,
    floats_with,
    lists,
    table,
    trained,
)

from pglite.vectors.features.basis import scales_of_floats

EDGES = edges_where(0.6)
FLOATS = floats_with(noise=1.5)
IS_DAMAGED = IDS % 31 == 30
NOISE = np.random.default_rng(4).standard_normal(FLOATS.shape, np.float32)
DAMAGES = {
    "one row": np.where(IDS[:, None] == 30, -999, FLOATS),
    "rows": np.where(IS_DAMAGED[:, None], -30, FLOATS),
    "cells": np.where(IS_DAMAGED[:, None] & (IDS[:, None] % 24 == np.arange(24)), 3e38, FLOATS),
    "half rows": np.where(IS_DAMAGED[:, None] & (np.arange(24) < 12), -999, FLOATS),
    "noise": np.where(IS_DAMAGED[:, None], 1e6 * NOISE, FLOATS),
}


def columns(matrix):
    return {"id": IDS, **{f"c{number}": column for number, column in enumerate(matrix.T.copy())}}


@pytest.fixture(scope="module")
def exported():
    """Gives the model for some features. Walks do not depend on floats, so they are trained only once."""
    first = trained(EDGES)
    return lambda nodes, **options: trained(EDGES, nodes, warm_start=first, epochs=0, gate=False, **options)


def likeness(first, second):
    """The correlation between two models' products of undamaged nodes."""
    vectors = [model.vectors(IDS[~IS_DAMAGED]) for model in (first, second)]
    return np.corrcoef(*((each @ each.T).ravel() for each in vectors))[0, 1]


def inferred(model, nodes=None, edges=None):
    return np.array(model.infer(nodes, edges)["embedding"][0].as_py())


@pytest.mark.parametrize("layout", [table, columns])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_few_damaged_rows_leave_the_others_in_place(exported, damage, layout):
    clean, damaged = (exported(layout(floats)) for floats in (FLOATS, DAMAGES[damage]))
    assert likeness(clean, damaged) > 0.99
    assert damaged.report["mix"] == pytest.approx(clean.report["mix"], abs=0.07)


@pytest.mark.parametrize("damage", ["rows", "noise"])
def test_damaged_rows_do_not_spoil_the_lists_of_items_without_edges(damage):
    edges = edges_where(0.9, n_each=8)
    items = table(DAMAGES[damage]).append_column("type", [["item"] * N_NODES])
    model = trained(edges[edges[:, 1] < 810], items, types="user,item", task="recommend")
    scores = model.vectors(IDS, node_type="user") @ model.vectors(IDS[810:], node_type="item").T
    assert (scores.argmax(axis=1) % N_GROUPS == GROUPS).mean() > 0.9


@pytest.mark.parametrize("filler", [-999, 0])
def test_a_row_of_one_unusual_number_counts_as_missing(exported, filler, caplog):
    floats = FLOATS + 20
    filled = exported(table(np.where(IDS[:, None] % 5 == 0, filler, floats)))
    assert f"count as missing: {N_NODES // 5}" in caplog.text
    lacking = exported(table(floats, IDS[IDS % 5 > 0]))
    np.testing.assert_allclose(filled.vectors(IDS), lacking.vectors(IDS), atol=1e-3)


def test_rows_of_zeros_among_counts_are_no_fillers(exported, caplog):
    exported(table((FLOATS > 3.5).astype(np.float32)))
    assert "count as missing" not in caplog.text


def test_a_new_node_is_placed_in_spite_of_its_damage(exported):
    model = exported(table(FLOATS))
    edges = [(5000, 6), (5000, 12)]
    filled = {"id": [5000], "text": [[-999.0] * 24]}
    np.testing.assert_array_equal(inferred(model, filled, edges), inferred(model, edges=edges))
    assert model.infer(filled)["status"].to_pylist() == ["untrained"]
    sound, damaged = ({"id": [5000], "text": lists(row[None])} for row in (FLOATS[30], DAMAGES["cells"][30]))
    assert inferred(model, sound) @ inferred(model, damaged) > 0.7


def test_a_stand_in_does_not_flatten_a_sparse_column():
    column = np.zeros((N_NODES, 1), np.float32)
    column[:10] = 1
    with_stand_ins = np.where(IS_DAMAGED[:, None], -999, column)
    clean, damaged = (scales_of_floats(values.copy()).apply(column.copy()) for values in (column, with_stand_ins))
    np.testing.assert_allclose(damaged, clean, rtol=0.05)


RANDOM = np.random.default_rng(5).random(N_NODES)
IS_RARE = IDS % 49 == 0


@pytest.mark.parametrize(
    "column",
    [IS_DAMAGED * 1.0, np.where(IS_DAMAGED, 5000, 50) * (1 + RANDOM), IS_DAMAGED * np.exp(1 + RANDOM)],
    ids=["flag", "luxury prices", "sparse"],
)
def test_rare_values_still_count(exported, column):
    vectors = exported(table(FLOATS).append_column("rare", [column])).vectors(IDS)
    direction = np.linalg.lstsq(np.c_[vectors, np.ones(N_NODES)], IS_DAMAGED)[0][:-1]
    assert IS_DAMAGED[np.argsort(-vectors @ direction)[: IS_DAMAGED.sum()]].mean() > 0.8
    assert accuracy(vectors) > 0.9


@pytest.mark.parametrize(
    "column",
    [IS_DAMAGED * 1.0, np.where(IS_DAMAGED, 5000, 50) * (1 + RANDOM), np.where(IS_DAMAGED, 200 / RANDOM, 99 * RANDOM)],
    ids=["flag", "luxury prices", "pareto tail"],
)
def test_rare_values_keep_their_order_and_their_full_say(column):
    values = np.sort(column).astype(np.float32)[:, None]
    scales = scales_of_floats(values.copy())
    assert (scales.weights(values) == 1).all()
    assert len(np.unique(scales.apply(values.copy()))) > 0.99 * len(np.unique(values))


def test_a_tail_makes_no_room_for_a_stand_in_or_for_garbage():
    prices = np.where(IS_DAMAGED, 5000, 50) * (1 + RANDOM)
    prices[:10] = -999
    prices[10:20] = 1e9 * (1 + RANDOM[:10])
    values = prices.astype(np.float32)[:, None]
    weights = scales_of_floats(values.copy()).weights(values)
    np.testing.assert_array_equal(weights < 1, IDS < 20)


def share_found(vectors, is_rare):
    """The share of rare nodes among as many as lie furthest in the direction of the rare nodes' mean."""
    direction = vectors[is_rare].mean(axis=0) - vectors.mean(axis=0)
    return is_rare[np.argsort(-vectors @ direction)[: is_rare.sum()]].mean()


def test_a_rare_flag_shows_beside_a_text_that_is_wider_than_the_vectors(exported):
    nodes = table(floats_with(noise=3, width=64)).append_column("flag", [IS_RARE * 1.0])
    assert share_found(exported(nodes, feature_mix="27,56,17").vectors(IDS), IS_RARE) > 0.9


def test_luxury_prices_stand_out_as_the_only_feature(exported):
    prices = np.where(IS_RARE, 5000 * (1 + RANDOM), 100 * RANDOM)
    assert share_found(exported({"id": IDS, "price": prices}, feature_mix="27,56,17").vectors(IDS), IS_RARE) > 0.9


@pytest.mark.parametrize("kind", ["wide", "partly sparse"])
def test_garbage_takes_over_neither_the_axes_nor_sparse_columns(exported, kind):
    wide = floats_with(noise=3, width=200)
    floats = wide if kind == "wide" else np.hstack([FLOATS, wide[:, :24] > 6])
    garbage = 1e6 * np.random.default_rng(6).standard_normal(floats.shape, np.float32)
    damaged = np.where(IS_DAMAGED[:, None], garbage, floats)
    assert likeness(exported(table(floats)), exported(table(damaged))) > 0.995


def test_a_long_tail_keeps_its_order():
    prices = np.sort(np.exp(2 * NOISE[:, :1]), axis=0)
    assert (np.diff(scales_of_floats(prices.copy()).apply(prices), axis=0) > 0).all()


def test_a_far_value_that_many_rows_have_is_not_extreme():
    column = np.select([IDS < 500, IDS < 550], [0, 1], 100).astype(np.float32)[:, None]
    assert scales_of_floats(column.copy()).apply(column).std() == pytest.approx(0.25)
