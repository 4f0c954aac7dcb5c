"""pglite eval and pglite report."""

import json
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import DATA, QUICK, call, frame, rows_of, sample_edges, shop_edges
from threadpoolctl import threadpool_info

import pglite
from pglite.evaluation.drift import collapse
from pglite.evaluation.links import EdgeGroup, LinkTest
from pglite.graph.adjacency import Adjacency
from pglite.graph.node_type import NodeType
from pglite.graph.ranking import Scorer
from pglite.vectors.node_vectors import INFERRED, TRAINED, NodeVectors


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    output = tmp_path_factory.mktemp("eval") / "model"
    pglite.train(DATA / "config.yaml", output, dim=16, walk_length=20, window=3, holdout=0.1)
    return output


def scores_of(*arguments):
    done = call("eval", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_alone_it_shows_the_runs_own_scores(model):
    assert 0.75 < scores_of(model)["held_out"]["auc"] < 1
    assert "held out auc:" in call("eval", model).stdout


LABELS = [(node, f"g{node % 6}") for node in range(1, 121)]


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"{node}\t{label}\r\n" for node, label in LABELS),
        "\ufeffid,label\n" + "".join(f'"{node}",{label}\n\n' for node, label in LABELS),
        "# groups\n,class,name,node_id\n" + "".join(f"0,{label},x,{node}.0\n" for node, label in LABELS),
        "type;id;label\n" + "".join(f"user;{node};{label}\n" for node, label in LABELS) + "user;999999;g1\n",
        ",label\n" + "".join(f"{node},['{label}']\n" for node, label in LABELS) + "121,\n",
        ",0\n" + "".join(f"{node},{label[1]}\n" for node, label in LABELS) + "121,NA\n",
        None,
    ],
)
def test_labels_as_people_save_them_score_alike(model, write, text):
    expected = scores_of(model, "--labels", write("".join(f"{node} {label}\n" for node, label in LABELS)))["labels"]
    assert (expected["nodes"], expected["classes"], expected["micro_f1"] > 0.85) == (120, 6, True)
    pq.write_table(
        pa.table({"id": [node for node, _ in LABELS], "labels": [[each] for _, each in LABELS]}), "l.parquet"
    )
    assert scores_of(model, "--labels", "l.parquet" if text is None else write(text))["labels"] == expected


def test_several_labels_a_node_and_labels_that_mean_nothing(model, write):
    text = "".join(f"{node}\tg{node % 6},h{node % 2}\n" for node in range(1, 361))
    assert scores_of(model, "--labels", write(text))["labels"]["micro_f1"] > 0.85
    text = "".join(f"{node}\t{node // 6 % 6}\n" for node in range(1, 361))
    assert scores_of(model, "--labels", write(text))["labels"]["micro_f1"] < 0.3


def test_link_scores_match_a_plain_ranking(write, monkeypatch):
    monkeypatch.setattr("pglite.graph.ranking._CANDIDATES", 50)
    monkeypatch.setattr("pglite.graph.ranking._QUERIES", 7)
    edges = np.loadtxt(DATA / "buys.tsv", int)
    tested, known = edges[:400:3].tolist(), np.delete(edges, np.s_[:400:3], 0).tolist()
    tested = [edge for edge in tested if edge not in known]
    rows = rows_of(pglite.train(known[50:], "out", types="user,item", **QUICK))
    vectors = {node: np.array(row[0]) for (_, node), row in rows.items()}
    tested = [edge for edge in tested if set(edge) <= vectors.keys()]
    named_only = next(edge for edge in known[:50] if set(edge) <= vectors.keys())
    aucs, ranks, recalls = [], [], []
    for user in {user for user, _ in tested}:
        wanted, seen = ({item for own, item in pairs if own == user} for pairs in (tested, known))
        scores = {item: vectors[user] @ vectors[item] for item in vectors if item > 1000 and item not in seen}
        recalls.append(len(wanted & set(sorted(scores, key=scores.get)[-5:])) / len(wanted))
        rivals = np.array([score for item, score in scores.items() if item not in wanted])
        aucs += [(rivals < scores[item]).mean() for item in wanted]
        ranks += [1 + (rivals > scores[item]).sum() for item in wanted]
    test_file = write("".join(f"{a}\t{b}\n" for a, b in [*tested, (1, 999999), named_only, known[-1]]), "test.tsv")
    found = scores_of(
        "out", "--edges", test_file, "--known-edges", write("".join(f"{b} {a}\n" for a, b in known[:50])), "-k5"
    )
    expected = {"auc": np.mean(aucs), "mrr": np.mean(1 / np.array(ranks)), "recall": np.mean(recalls)}
    expected |= {"edges": len(tested), "sources": len(recalls), "k": 5, "known": 2, "skipped": 1}
    assert {name: found["edges"][name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_equal_vectors_score_as_chance(write):
    pglite.train(
        sample_edges(),
        "out",
        **QUICK | {"dim": 1, "smooth": 0, "clip": 1e-6, "shared_table": True, "lr": 1e-30, "init_range": 1e-44},
    )
    assert scores_of("out", "--edges", write("1 2\n3 4\n"))["edges"]["auc"] == 0.5


def test_drift_is_none_from_itself_and_large_from_another_seed(model):
    same = scores_of(model, "--against", model)["against"]
    assert (same["drift"], same["neighbor_overlap"], same["added"]) == (pytest.approx(0, abs=1e-6), 1, 0)
    pglite.train(DATA / "config.yaml", "out", dim=16, walk_length=20, window=3, seed=1)
    other = scores_of(model, "--against", "out")["against"]
    assert other["drift"] > 0.5
    assert 0.2 < other["neighbor_overlap"] < 1


@pytest.mark.parametrize(
    ("text", "flags", "status", "words"),
    [
        ("1\ta\n2\n", ["--labels"], 1, "line 2: expected an id and its labels, found '2'"),
        ("id,age,city\n1,2,3\n", ["--labels"], 1, "one named label"),
        ("x\ta\ny\tb\n", ["--labels"], 1, "found none"),
        ("1\ta\n2\ta\n", ["--labels"], 1, "2 to 1,000 distinct labels"),
        (b"1\tcaf\xe9\n", ["--labels"], 1, "--encoding"),
        ("7000 7001\n", ["--edges"], 1, "found none"),
        ("1 2\n", ["--known-edges"], 2, "needs --edges"),
        ("1 2\n", ["-k0", "--edges"], 2, "-k"),
    ],
)
def test_a_mistake_is_named(model, write, text, flags, status, words):
    done = call("eval", model, *flags, write(text))
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr


def test_a_missing_extra_says_how_to_install_it(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    assert 'pip install ".[eval]"' in call("report", model).stderr


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


def test_the_page_is_whole_and_users_text_stays_text(write):
    evil = '</title><script>alert("x")</script>'
    ids = [f"{evil}{n}" for n in range(12)]
    nodes = {"type": ["<img src=x>"] * 12, "id": ids}
    pglite.train({"source": ids, "target": ids[1:] + ids[:1]}, "<b>out", nodes=nodes, **QUICK)
    pq.write_table(pa.table({"id": ids, "label": ["<iframe>", "'><a href=x>"] * 6}), "labels.parquet")
    assert call("report", "<b>out", "--labels", "labels.parquet").returncode == 0
    page = Page("<b>out/report.html")
    assert (page.tags.count("circle"), page.tags.count("svg")) == (12, 3)
    assert not {"script", "img", "iframe", "a", "b", "link"} & set(page.tags)
    assert not {"src", "href"} & page.attributes
    assert all(words in page.text for words in (ids[0], "<img src=x>", "<iframe>", "micro f1", "Coverage", "degree"))
    pglite.train(sample_edges(), "<b>out", overwrite=True, **QUICK)
    assert not Path("<b>out/report.html").exists()  # it would describe the old model


@pytest.mark.parametrize("n_nodes", [2, 3])
def test_a_tiny_model_has_a_page(n_nodes):
    pglite.train({"source": [0] * (n_nodes - 1), "target": range(1, n_nodes)}, "out", dim=1)
    assert call("report", "out", "-o", "page.html").returncode == 0
    assert "Scores" in Page("page.html").text


def test_edges_are_read_with_their_types(write):
    write("".join(f"{user} {item}\n" for user in range(30) for item in range(user % 3, 30, 3)))  # the ids overlap
    pglite.train(write("edges: [{source: user, target: item, path: edges.txt}]", "c.yaml"), "out", holdout=0.2, **QUICK)
    held = pq.read_table("out/held_out.parquet")
    rest = {(user, item) for user in range(30) for item in range(user % 3, 30, 3)}
    rest -= {(row["source"], row["target"]) for row in held.to_pylist() if row["source_type"] == "user"}
    pglite.train(sorted(rest), "rest", types="user,item", **QUICK)
    both = scores_of("rest", "--edges", "out/held_out.parquet")["edges"]
    assert [(group["source_type"], 2 * group["edges"]) for group in both["by_edge_type"]] == [
        ("user", len(held)),
        ("item", len(held)),
    ]
    one_way = scores_of("rest", "--edges", "out/held_out.parquet", "--type", "item", "--among", "user")["edges"]
    assert one_way["by_edge_type"] == both["by_edge_type"][1:]
    assert "found none" in call("eval", "out", "--edges", "c.yaml", "--type", "item").stderr


def test_only_the_run_can_score_its_held_out_edges(model):
    scores = scores_of(model, "--edges", model / "held_out.parquet")
    assert scores["edges"] == scores["held_out"]
    done = call("eval", model, "--edges", model / "held_out.parquet", "-k", 5)
    assert (done.returncode, "leave --edges out" in done.stderr) == (1, True)


@pytest.mark.parametrize("options", [QUICK, {"task": "recommend", "dim": 16}])
def test_pairs_of_any_earlier_night_are_no_hits(write, options):
    def file_of(edges):
        return write("".join(f"{user}\t{item}\n" for user, item in edges))

    edges = shop_edges()
    pglite.train(frame(edges[:-500]), "out", types="user,item", **options)
    pglite.train(frame(edges[300:-200]), "out", warm_start="out")
    honest = scores_of("out", "--edges", file_of(edges[-200:]))["edges"]
    mixed = scores_of("out", "--edges", file_of([*edges[:300], *edges[-400:]]))["edges"]
    assert mixed == honest | {"known": 500}
    done = call("eval", "out", "--edges", file_of(edges))
    assert (done.returncode, done.stdout) == (1, "")
    assert f"expected edges that the model has not seen, found {len(edges) - 200:,} of" in done.stderr


def test_a_run_ranks_only_some_sources_of_a_large_graph(monkeypatch):
    monkeypatch.setattr("pglite.pipeline.score._RANKED_PAIRS", 1)
    monkeypatch.setattr("pglite.pipeline.score._FEWEST_SOURCES", 50)
    assert 25 < pglite.train(sample_edges(), holdout=0.2, **QUICK).report["scores"]["held_out"]["sources"] <= 50


def test_an_inferred_node_is_a_rival_and_counts_towards_collapse():
    vectors = np.array([[1, 0], [0.1, 1], [0, 1], *[[5, 0]] * 40], np.float32)
    statuses = np.array([TRAINED] * 3 + [INFERRED] * 40, np.uint8)
    nodes = NodeVectors([NodeType("node", pa.array(range(43), "uint64"), 0)], vectors, statuses, np.ones(43, bool))
    tested = Adjacency(np.array([0] + [1] * 43), np.array([1], np.int32), None)
    test = LinkTest(nodes, Scorer(vectors, vectors), statuses == TRAINED, [tested], 20, 1)
    (scores,) = test.score(EdgeGroup(None, "", tested.pairs(), None))
    assert scores.mrr == 1 / 41
    assert collapse(nodes) > 0.9


def test_the_picture_keeps_to_the_threads_given(model, monkeypatch):
    from sklearn.manifold import TSNE

    counts = set()

    def record(_, rows):
        counts.update(each["num_threads"] for each in threadpool_info())
        return rows[:, :2]

    monkeypatch.setattr(TSNE, "fit_transform", record)
    assert call("report", model, "-o", "page.html", "--threads", 1).returncode == 0
    assert counts == {1}
