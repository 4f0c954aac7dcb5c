"""Float features and factored slots: how they are read, mixed with edges, and used for new nodes."""

import logging
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import ROOT, call, problems_of, report_of, vectors_of

import pglite

N_NODES = 900
N_GROUPS = 6
IDS = np.arange(N_NODES)
GROUPS = IDS % N_GROUPS
SMALL = {"dim": 32, "threads": 1}


def edges_where(loyalty, n_each=5, shift=0):
    """Each edge leads, by the chance `loyalty`, to the group that is `shift` further on, and otherwise anywhere."""
    random = np.random.default_rng(1)
    sources = IDS.repeat(n_each)
    groups = np.where(random.random(len(sources)) < loyalty, sources + shift, random.integers(0, 99 * 6, len(sources)))
    return np.column_stack([sources, groups % N_GROUPS + N_GROUPS * random.integers(0, N_NODES // 6, len(sources))])


def floats_with(noise, width=24):
    random = np.random.default_rng(2)
    centers = random.standard_normal((N_GROUPS, width))
    return (centers[GROUPS] + noise * random.standard_normal((N_NODES, width))).astype(np.float32)


def lists(matrix):
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


def table(matrix, ids=IDS):
    return pa.table({"id": ids, "text": lists(matrix[ids])})


def accuracy(vectors, new_vectors=None, new_ids=None):
    """The accuracy of the nearest mean of ten labelled nodes a group."""
    mean = vectors.mean(axis=0)
    means = np.stack([vectors[group:60:N_GROUPS].mean(axis=0) for group in range(N_GROUPS)]) - mean
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    if new_vectors is None:
        new_vectors, new_ids = vectors[60:], IDS[60:]
    return (((new_vectors - mean) @ means.T).argmax(axis=1) == new_ids % N_GROUPS).mean()


def trained(edges, nodes=None, **options):
    return pglite.train(edges, nodes=nodes, **SMALL | options)


def score(edges, nodes=None, **options):
    return accuracy(trained(edges, nodes, **options).vectors(IDS))


def test_weak_features_and_weak_edges_add_up():
    edges, floats = edges_where(0.45), floats_with(noise=2.5)
    assert score(edges, table(floats)) > max(accuracy(floats), score(edges)) + 0.05


@pytest.mark.parametrize(
    "edges",
    [edges_where(0.15), edges_where(0), edges_where(0, n_each=40), edges_where(0.9, shift=1)],
    ids=["features much better", "edges say nothing", "many edges say nothing", "neighbours unlike"],
)
def test_poor_edges_do_not_spoil_good_features(edges):
    floats = floats_with(noise=1.5)
    assert score(edges, table(floats)) > accuracy(floats) - 0.02


def test_features_of_pure_noise_do_not_spoil_good_edges():
    edges = edges_where(0.9)
    assert score(edges, table(np.random.default_rng(0).standard_normal((N_NODES, 24), np.float32))) > 0.9


def test_the_mix_follows_the_graph_and_is_reported(caplog):
    nodes = table(floats_with(noise=1.5))
    alike = trained(edges_where(0.9), nodes).report["mix"]
    assert not caplog.records
    unrelated = trained(edges_where(0), nodes).report["mix"]
    assert alike["neighbors"] > 0.5
    assert alike["agreement"] > 0.6
    assert unrelated["own"] > 0.8
    assert unrelated["agreement"] < 0.1
    assert "--feature-mix" in caplog.text


def test_the_mix_can_be_set_or_turned_off():
    edges, floats = edges_where(0.9), floats_with(noise=4)
    own = trained(edges, table(floats), feature_mix=[2, 0, 0])
    assert own.report["mix"]["own"] == 1
    assert accuracy(own.vectors(IDS)) == pytest.approx(accuracy(floats), abs=0.05)
    off = trained(edges, table(floats), feature_mix="off")
    assert np.array_equal(vectors_of(off), vectors_of(trained(edges)))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"feature_mix": "1,2"}, "three weights"),
        ({"feature_mix": "0,0,0"}, "three weights"),
        ({"feature_mix": "1,nan,0"}, "three weights"),
        ({"feature_mix": "1,1,1"}, "this run has none"),
        ({"feature_mix": "1,1,1", "smooth": 0}, "only auto or off"),
    ],
)
def test_a_mix_that_cannot_act_is_refused(options, words):
    with pytest.raises(pglite.ConfigError, match=words):
        trained(edges_where(0.9), **options)


def test_every_way_to_store_floats_gives_the_same_vectors(write):
    edges, floats = edges_where(0.6), floats_with(noise=2, width=4).round(3)
    expected = vectors_of(trained(edges, table(floats)))
    texts = [",".join(map(str, row)) for row in floats]
    pq.write_table(pa.table({"id": IDS, "text": floats.astype(np.float64).tolist()}), "doubles.parquet")
    sources = [
        "doubles.parquet",
        write("id,text\n" + "".join(f'{node},"[{text}]"\n' for node, text in enumerate(texts)), "brackets.csv"),
        write("".join(f"node\t{node}\ttext:{text}\n" for node, text in enumerate(texts)), "lines.tsv"),
        table(floats, IDS[::-1]),
    ]
    for source in sources:
        assert np.allclose(vectors_of(trained(edges, source)), expected, atol=1e-4), source


def test_the_units_of_a_column_do_not_matter():
    edges, floats = edges_where(0.2), floats_with(noise=1, width=8).astype(np.float64)
    columns = {f"x{number}": column for number, column in enumerate(floats.T)}
    scaled = {name: column * 10.0 ** (3 * int(name[1]) - 9) for name, column in columns.items()}
    scaled["x0"] = np.exp(4 * columns["x0"])
    scaled["x3"] = columns["x3"] + 1000
    assert score(edges, {"id": IDS, **scaled}) > score(edges, {"id": IDS, **columns}) - 0.03 > 0.6


def test_gaps_are_counted_and_reported():
    floats = floats_with(noise=1)
    floats[::3, :2] = np.nan
    report = pglite.validate(edges_where(0), nodes=table(floats))
    assert report.ok
    assert report.counts["feature-gap"] == N_NODES // 3
    assert score(edges_where(0), table(floats)) > 0.9


@pytest.mark.parametrize(
    ("cell", "words"), [([0.5], "expected 2 values .* found 1"), ([0.5, np.inf], "expected finite .* found 'inf'")]
)
def test_a_wrong_width_or_an_infinity_is_an_error(cell, words):
    pq.write_table(pa.table({"id": [1, 2, 3], "text": [[0.1, 0.2], cell, [0.3, 0.4]]}), "nodes.parquet")
    with pytest.raises(pglite.DataError, match=f"nodes.parquet, line 2: {words}"):
        pglite.train([(1, 2), (2, 3)], nodes="nodes.parquet")


def test_a_type_without_features_gets_them_from_its_neighbours():
    items = table(floats_with(noise=1)).append_column("type", [["item"] * N_NODES])
    edges = edges_where(0.9, n_each=2)
    plain, fused = (trained(edges, nodes, types="user,item") for nodes in (None, items))
    assert not problems_of(pglite.validate(edges, nodes=items, types="user,item"))
    scores = [accuracy(model.vectors(IDS, node_type="user")) for model in (plain, fused)]
    assert scores[1] > max(scores[0] + 0.05, 0.8)


def test_features_that_are_all_alike_get_a_warning(caplog):
    model = trained(edges_where(0.9), table(np.full((N_NODES, 3), 0.5, np.float32)))
    assert "the same on all nodes" in caplog.text
    assert np.array_equal(vectors_of(model), vectors_of(trained(edges_where(0.9))))


def words_of(ids):
    random = np.random.default_rng(3)
    groups = np.where(random.random((N_NODES, 8)) < 0.4, GROUPS[:, None], random.integers(0, N_GROUPS, (N_NODES, 8)))
    return pa.table({"id": ids, "words": lists((groups + N_GROUPS * random.integers(0, 15, groups.shape))[ids])})


def test_words_do_better_factored_than_trained():
    edges = edges_where(0.35)
    assert score(edges, words_of(IDS)) > score(edges, words_of(IDS), feature_mix="off") + 0.02


@pytest.mark.parametrize("nodes_of", [lambda ids: table(floats_with(noise=1), ids), words_of], ids=["floats", "words"])
def test_a_new_node_lands_in_the_same_space(nodes_of):
    edges = edges_where(0.8)
    model = pglite.train(edges[(edges < 800).all(axis=1)], "out", nodes=nodes_of(IDS[:800]), **SMALL)
    new_ids = IDS[:799:-1]
    alone = pglite.load("out").infer(nodes_of(new_ids))
    assert alone["id"].to_pylist() == new_ids.tolist()
    assert set(alone["status"].to_pylist()) == {"inferred"}
    assert alone.equals(model.infer(nodes_of(new_ids)))
    linked = model.infer(nodes_of(new_ids), edges[(edges >= 800).any(axis=1)])
    scores = [accuracy(vectors_of(model), np.stack(each["embedding"].to_numpy()), new_ids) for each in (alone, linked)]
    assert scores[0] > 0.55
    assert scores[1] > 0.95


def test_infer_refuses_another_width():
    model = trained(edges_where(0.8), table(floats_with(noise=1)))
    with pytest.raises(pglite.DataError, match="expected 24 values"):
        model.infer({"id": [5000], "text": [[0.5, 0.25]]})


@pytest.mark.parametrize("nodes_of", [lambda ids: table(floats_with(noise=1), ids), words_of], ids=["floats", "words"])
def test_a_warm_start_does_not_turn_the_space(nodes_of):
    edges = edges_where(0.8)
    first = trained(edges[(edges < 850).all(axis=1)], nodes_of(IDS[:850]))
    second = trained(edges, nodes_of(IDS), warm_start=first, seed=5)
    assert (first.vectors(IDS[:850]) * second.vectors(IDS[:850])).sum(axis=1).mean() > 0.9


def test_a_resumed_run_notices_changed_floats():
    edges, floats = edges_where(0.8), floats_with(noise=1)
    pglite.train(edges, "out", nodes=table(floats), **SMALL)
    floats[7, 7] += 1
    with pytest.raises(pglite.PgliteError):
        pglite.train(edges, "out", nodes=table(floats), resume=True, **SMALL)


def test_items_without_edges_are_recommended_by_their_features():
    edges = edges_where(0.9, n_each=8)
    items = table(floats_with(noise=1)).append_column("type", [["item"] * N_NODES])
    model = trained(edges[edges[:, 1] < 810], items, types="user,item", task="recommend")
    scores = model.vectors(IDS, node_type="user") @ model.vectors(IDS[810:], node_type="item").T
    assert (scores.argmax(axis=1) % N_GROUPS == GROUPS).mean() > 0.9
    assert model.report["features_as_edges"]["item"] > 0


def test_the_features_do_not_depend_on_the_thread_count():
    runs = [trained(edges_where(0.8), words_of(IDS), feature_mix="1,1,0", threads=count) for count in (1, 3)]
    products = [model.vectors(IDS[:50]) @ model.vectors(IDS).T for model in runs]
    assert np.allclose(*products, atol=0.01)


def test_a_model_of_the_first_format_goes_on_training_its_slots():
    shutil.copytree(ROOT / "tests/models/version-1", "kept")
    warm = pglite.train("kept/config.yaml", warm_start="kept/out")
    assert warm.report["mix"] is None


def test_the_command_prints_the_mix(write, caplog):
    caplog.set_level(logging.INFO)
    np.savetxt("edges.tsv", edges_where(0.9), "%d", "\t")
    pq.write_table(table(floats_with(noise=1)), "nodes.parquet")
    result = call("train", "edges.tsv", "--nodes", "nodes.parquet", "-o", "out", "--dim", 16)
    assert f"mix: {report_of()['mix']['own']:.2f} own features" in result.stderr
