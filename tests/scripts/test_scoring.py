"""The benchmarks' scores, on inputs whose right answers are known."""

import gzip
import importlib
import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import ROOT


@pytest.fixture
def scoring(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module("scoring")


def test_vectors_that_spell_the_labels_score_one_at_any_scale(scoring):
    classes = np.arange(120) % 4
    vectors = np.eye(4)[classes]
    labels = {str(node): [str(label)] for node, label in enumerate(classes)}
    for moved in (vectors, vectors * 1e-4 + 50):
        assert scoring.classification_f1(scoring.Embeddings(range(120), moved), labels) == (1, 1)


def test_vectors_without_information_score_the_commonest_label(scoring):
    labels = {str(node): ["rare" if node % 5 == 0 else "common"] for node in range(200)}
    test_halves = [np.random.default_rng(seed).permutation(200)[100:] for seed in range(3)]
    shares = np.mean(np.array(test_halves) % 5 != 0, axis=1)
    f1 = scoring.classification_f1(scoring.Embeddings(range(200), np.ones((200, 2))), labels)
    assert f1.micro == pytest.approx(shares.mean())
    assert f1.macro == pytest.approx(np.mean(shares / (1 + shares)))


def test_a_node_is_given_as_many_labels_as_it_has(scoring):
    scores = np.array([[-3.0, -1.0, -2.0], [1.0, 2.0, 3.0]])
    assert scoring.best_labels(scores, np.array([2, 1])).tolist() == [[0, 1, 1], [0, 0, 1]]


def test_missing_and_repeated_ids_are_refused(scoring):
    with pytest.raises(KeyError):
        scoring.Embeddings([1], np.ones((1, 2))).of([2])
    with pytest.raises(ValueError, match="expected 2 different ids, found 1"):
        scoring.Embeddings([1, 1], np.ones((2, 2)))


def test_new_nodes_are_scored_by_a_classifier_of_the_trained_ones(scoring):
    trained = scoring.Embeddings("abcd", np.eye(2)[[0, 0, 1, 1]])
    new = scoring.Embeddings("wxyz", np.eye(2)[[0, 0, 1, 0]])
    labels = {node: [label] for node, label in zip("abcdwxyz", "LLRRLLRR", strict=True)}
    assert scoring.new_node_accuracy(trained, new, labels) == 0.75


def test_ranking_skips_known_items_and_counts_unknown_ones_as_misses(scoring):
    vectors = np.array([[1.0], [-1.0], [4.0], [3.0], [2.0], [1.0]])
    embeddings = scoring.Embeddings(["ann", "bo", "a", "b", "c", "d"], vectors)
    train = {"ann": {"a"}, "bo": {"b", "c", "d"}}
    test = {"ann": {"c", "d", "unknown"}, "bo": {"a"}}
    # Ann is offered b and then c, so she has one hit, in second place. Only a is left for Bo.
    second = 1 / math.log2(3)
    result = scoring.ranking(embeddings, train, test, k=2)
    assert result.recall == pytest.approx((1 / 3 + 1) / 2)
    assert result.ndcg == pytest.approx((second / (1 + second) + 1) / 2)


def test_a_planted_graph_keeps_its_edges_in_communities_that_purity_finds(scoring):
    edges = scoring.planted_edges(2000)
    communities = np.argsort(scoring.planted_ids(2000)) // 200
    assert edges.shape == (20_000, 2)
    assert len(np.unique(edges)) == 2000
    # Half the edges stay on purpose, and a tenth of the others stay by chance.
    assert np.mean(communities[edges[:, 0]] == communities[edges[:, 1]]) == pytest.approx(0.55, abs=0.02)
    assert scoring.purity(scoring.Embeddings(range(2000), np.eye(10)[communities])) == 1
    noise = np.random.default_rng(0).normal(size=(2000, 8))
    assert scoring.purity(scoring.Embeddings(range(2000), noise)) == pytest.approx(0.1, abs=0.02)


def test_the_command_reads_parquet_and_gzip(scoring, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pq.write_table(pa.table({"id": [1, 2, 7, 8, 9], "embedding": [[1.0], [1.0], [3.0], [2.0], [1.0]]}), "v.parquet")
    Path("train.tsv.gz").write_bytes(gzip.compress(b"1\t7\n2\t8\n2\t9\n"))
    Path("test.tsv").write_text("1\t9\n")
    scoring.main(["ranking", "v.parquet", "train.tsv.gz", "test.tsv"])
    assert capsys.readouterr().out == "Recall@20 1.0000, NDCG@20 0.6309\n"
