"""pglite's own YAML, and the data keys of a PGLBox config."""

import random
from collections import defaultdict

import pytest
from support import entries_of, nodes_of, problems_of, vectors_of

import pglite

PGLBOX = "etype2files: u2i:edges\nsymmetry: {symmetry}\nhadoop_shard: {claim}\nnum_part: {n}\n"


def test_types_per_file_options_and_paths_from_the_configs_folder(write):
    write("1,1,2.5\n", "job/buys.csv")
    write("1 2\n", "job/follows.txt")
    write("id,age\n1,30\n2,40\n", "job/users.csv")
    write("sku_id\n1\n", "job/items.csv")
    config = """
        edges:
          - {name: buys, source: user, target: item, path: buys.csv, weighted: true}
          - {source: user, target: user, path: follows.txt, directed: true}
        nodes: [{path: users.csv, type: user}, {path: items.csv, type: item}]
    """
    graph = pglite.load_graph(write(config, "job/config.yml"))
    assert nodes_of(graph) == [("item", 1), ("user", 1), ("user", 2)]
    assert entries_of(graph) == [(1, 1, 2.5), (1, 1, 2.5), (1, 2, 1)]
    assert pglite.validate("job/config.yml").summary["edge_types"] == {"buys": 1, "user-user": 1}
    assert len(entries_of(pglite.load_graph("job/config.yml", directed=False))) == 4


def test_options_come_from_the_file_and_flags_override_them(write):
    write("1 2\n")
    config = write("edges: edges.txt\ndim: 6\nlr: 1e-3\nwalk_length: 5\n", "config.yaml")
    assert vectors_of(pglite.train(config)).shape == (2, 6)
    assert vectors_of(pglite.train(config, dim=3)).shape == (2, 3)
    assert pglite.validate(config).summary["training_memory"]["dim"] == 6


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("edges: e\ndimm: 3", "did you mean dim"),
        ("edges: e\ndim: 3\ndim: 4", "line 3"),
        ("edges: e\ndim: -1", "--dim"),
        ("edges: [{path: e, colour: red}]", "colour"),
        ("edges: e\nseed: 2024-13-45", "--seed"),
        ("edges: []", "at least one"),
        ("dim: 3", "edges"),
        ("- a list", "mapping"),
        ("edges: [", "not valid YAML"),
        ("etype2files: useritem:e", "SOURCE2TARGET"),
        ("etype2files: u2i", "TYPE:PATH"),
    ],
)
def test_a_wrong_config_is_refused_by_name(write, text, words):
    with pytest.raises(pglite.ConfigError, match=rf"config\.yaml: .*{words}"):
        pglite.validate(write(text, "config.yaml"))


def shard(write, edges, symmetric):
    parts = defaultdict(str)
    for source, target in edges:
        for node in (source, target) if symmetric and source != target else (source,):
            parts[node % 1000] += f"{source}\t{target}\n"
    for number, text in parts.items():
        write(text, f"edges/part-{number:05}")


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("symmetric", [True, False])
def test_sharding_copies_count_once_and_true_repeats_each_time(write, seed, symmetric):
    rng = random.Random(seed)
    edges = [tuple(rng.choices([1, 2, 3, 1001, 1002, 2001], k=2)) for _ in range(60)]
    shard(write, edges, symmetric)
    config = write(PGLBOX.format(symmetry=False, claim=not symmetric, n=1000), "config.yaml")
    for source in (config, "edges"):
        assert entries_of(pglite.load_graph(source, directed=True)) == sorted(edges)
        assert pglite.validate(source).problems == []
    assert pglite.load_graph("edges", id_type="string").n_edges == len(edges)


def test_an_unsharded_folder_keeps_every_line_whatever_the_config_claims(write):
    write("1\t2\n5\t6\n", "edges/part-00001")
    write("1\t2\n", "edges/part-00002")
    report = pglite.validate(write(PGLBOX.format(symmetry=True, claim=True, n=1000), "config.yaml"))
    assert (report.edges, report.summary["duplicate_edges"]) == (3, 1)


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ({0: "1000 2000\n1000 2000\n"}, (1, True, [("sharding-guess", None)])),
        ({1: "1 2\n2 1\n3 1\n4 1\n", 2: "1 2\n2 1\n7 8\n"}, (7, False, [("ambiguous", None)])),
        ({1: "2 1\n", 2: "7 8\n"}, (2, True, [])),
    ],
)
def test_doubt_about_sharding_is_refused_where_it_changes_the_graph(write, parts, expected):
    for number, text in parts.items():
        write(text, f"edges/part-{number:05}")
    report = pglite.validate("edges")
    assert (report.edges, report.ok, problems_of(report)) == expected


def test_a_config_that_names_a_file_twice_warns(write):
    write("item,user\n1,2\n", "run[1]/2026-01-05/a.csv")
    config = write("edges: [2026-01-05, 2026-01-05/*]", "run[1]/config.yaml")
    assert [each.code for each in pglite.validate(config).problems] == ["repeated-file"]


def test_num_part_warns_with_the_count_and_a_lost_twin_loses_no_edge(write):
    shard(write, [(1, 2), (3, 1), (2, 4)], symmetric=True)
    report = pglite.validate(write(PGLBOX.format(symmetry=True, claim=True, n=2), "config.yaml"))
    assert (report.edges, problems_of(report)) == (3, [("parts-left-out", None), ("unmatched-copies", None)])
    assert "leaves out 2 of 4" in report.problems[0].message
