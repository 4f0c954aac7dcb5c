"""Node files, their slots, and how they meet the edges."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import entries_of, nodes_of, problems_of, slots_of

import pglite

TABLE = {
    ("user", 1): {"age": [30], "city": ["Paris, TX"], "tags": [5, 0], "words": ["a b", "c"], "at": [0.5, -2]},
    ("user", 2): {"city": ["NA"], "tags": [2**64 - 1]},
}


@pytest.fixture
def edges(write):
    return write("1\t2\n")


def test_pglbox_lines(write, edges):
    text = "# nodes\nu\t2\t11:7,8\t21:0\t11:9\t5:\nu 1 at:0.5,-2 11:1\n\ni\tNew York  11:3\t\t\n"
    graph = pglite.load_graph(edges, nodes=write(text, "nodes"), float_features="at:2")
    assert slots_of(graph) == {
        ("i", "New York"): {"11": [3]},
        ("u", 1): {"11": [1], "at": [0.5, -2]},
        ("u", 2): {"11": [7, 8, 9], "21": [0]},
    }


@pytest.mark.parametrize(
    "text",
    [
        'type,id,age,city,tags,words,at\nuser,1,30,"Paris, TX","5,0","[\'a b\', \'c\']","0.5,-2"\n'
        "user,2,,NA,18446744073709551615,[],\n",
        "Users\r\n\r\n;Node ID;Type;age;city;tags;words;at\r\n"
        '0;1;user;30.0;Paris, TX;[5 0];"[""a b"",""c""]";[0.5 -2]\r\n'
        "1;2;user;;NA;[18446744073709551615];;\r\n",
        "type\tid\tage\tcity\ttags\twords\tat\nuser\t1\t30\tParis, TX\t5|0\t[a b, c]\t0.5|-2\n"
        "user\t2\t\tNA\t18446744073709551615\t\t\n",
    ],
)
def test_text_tables(write, edges, text):
    options = {"nodes": write(text, "nodes.csv"), "float_features": "at:2"}
    assert pglite.validate(edges, **options).problems == []
    assert slots_of(pglite.load_graph(edges, **options)) == TABLE


def test_parquet_and_arrow_tables(edges):
    table = pa.table(
        {
            "id": [2, 1],
            "type": pa.array(["user", "user"]).dictionary_encode(),
            "age": [float("nan"), 30.0],
            "city": ["NA", "Paris, TX"],
            "tags": pa.array([[2**64 - 1], [5, 0]], pa.list_(pa.uint64())),
            "words": [None, ["a b", "c"]],
            "at": pa.array([None, [0.5, -2]], pa.list_(pa.float32())),
        }
    )
    pq.write_table(table, "nodes.parquet")
    for nodes in (table, "nodes.parquet"):
        assert slots_of(pglite.load_graph(edges, nodes=nodes, float_features="at:2")) == TABLE


@pytest.mark.parametrize("text", ["id\n1\n2\n", "1\n2\n", "node\t1\nnode\t2\n", "node_id,x\n1,\n2,\n"])
def test_nodes_without_slots(write, edges, text):
    assert slots_of(pglite.load_graph(edges, nodes=write(text, "nodes"))) == {("node", 1): {}, ("node", 2): {}}


@pytest.mark.parametrize(
    ("text", "options", "ids"),
    [
        ("user_id,country\na,US\nb,ID\n", {}, ["a", "b"]),
        ("name,country\na,US\nb,ID\n", {}, ["a", "b"]),
        ("user_id\tage\n1\t30\n2\t31\n", {}, [1, 2]),
        ("node\tlabel\n1\tx\n2\ty\n", {}, [1, 2]),
        ("org_id,user_id\n7,1\n8,2\n", {}, [7, 8]),
        ("org_id,user_id\n7,1\n8,2\n", {"node_id_column": "user_id"}, [1, 2]),
        ("org_id,user_id\n7,1\n8,2\n", {}, [1, 2]),
        (",city\n7,x\n8,x\n", {}, [7, 8]),
        ("id,name\n1,a\n2,b\n", {}, ["a", "b"]),
        ("name\tcity\na\tx\nb\ty\n", {"node_id_column": "name"}, ["a", "b"]),
    ],
)
def test_the_id_column_is_the_one_that_the_edges_use(write, text, options, ids):
    edges, nodes = write(f"{ids[0]} {ids[1]}"), write(text, "nodes")
    assert pglite.validate(edges, nodes=nodes, **options).problems == []
    assert [node_id for _, node_id in nodes_of(pglite.load_graph(edges, nodes=nodes, **options))] == ids


def test_brackets_make_a_list_only_around_list_items(write, edges):
    graph = pglite.load_graph(edges, nodes=write("id,s\n1,['a' 'b']\n2,[deleted]\n", "nodes"))
    assert list(slots_of(graph).values()) == [{"s": ["a", "b"]}, {"s": ["[deleted]"]}]


def test_one_word_among_numbers_is_a_gap(write, edges):
    nodes = write("id,height\n1,1.50\n2,2\n3,tall\n", "nodes.csv")
    assert problems_of(pglite.validate(edges, nodes=nodes)) == [("feature-gap", 4)]
    assert list(slots_of(pglite.load_graph(edges, nodes=nodes)).values()) == [{"height": [1.5]}, {"height": [2]}, {}]
    assert problems_of(pglite.validate(edges, nodes=nodes, float_features="height:1")) == [("bad-feature", 4)]


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("n\t3\t11:1,,2", "bad-slot-value", "found ''"),
        ("n\t3\t11:18446744073709551616", "bad-slot-value", "slot '11'"),
        ("n\t3\t11:1.5", "bad-slot-value", "--float-features"),
        ("n\t3\t:1", "bad-slot", "NAME:VALUE"),
        ("n\t\t11:1", "missing-field", "an id"),
        ("n\t3x\t11:1", "bad-id", "'3x'"),
        ("n\t1\t11:9", "duplicate-node", "'1' again"),
        ("n\t3\tat:1", "bad-feature", "expected 2 values"),
        ("n\t3\tat:1,inf", "bad-feature", "'inf'"),
        ("n\t3\tat:1,1e39", "bad-feature", "'1e39'"),
        ("n\t3\tat:1,2\tat:1,2", "bad-feature", "once"),
        pytest.param("n\t3\t11:" + "1," * 100_000 + "1", "too-many-values", "100,000", id="too many values"),
    ],
)
def test_a_bad_node_line_is_refused_or_skipped_whole(write, edges, line, code, words):
    options = {"nodes": write(f"n\t1\tat:1,2\n{line}\t12:1\nn\t2\n", "nodes"), "float_features": "at:2"}
    (problem,) = pglite.validate(edges, **options).problems
    assert (problem.severity, problem.code, problem.file, problem.line) == ("error", code, "nodes", 2)
    assert words in problem.message
    assert slots_of(pglite.load_graph(edges, max_bad_rows=1, **options)) == {("n", 1): {"at": [1, 2]}, ("n", 2): {}}


@pytest.mark.parametrize(
    ("text", "options", "code"),
    [
        ("", {}, "no-nodes"),
        ("1,30\n2,40\n", {}, "format"),
        ("id,a,a\n1,2,3\n", {}, "columns"),
        ("id,a\n1,2\n2\n", {}, "missing-field"),
        ("id,type\n1,u\n2,\n", {}, "bad-type"),
        ("n\t1\nn\t2\n", {"float_features": "at:1"}, "missing-feature"),
        pytest.param("".join(f"t{i}\t{i}\n" for i in range(1001)), {}, "too-many-types", id="types"),
        pytest.param("".join(f"n\t{i}\t{i}:1\n" for i in range(10_001)), {}, "too-many-slots", id="slots"),
    ],
)
def test_unusable_node_files(write, edges, text, options, code):
    report = pglite.validate(edges, nodes=write(text, "nodes"), **options)
    assert [found for found, _ in problems_of(report, "error")] == [code]


def test_a_cap_on_values_is_counted_when_it_bites(write, edges):
    options = {"nodes": write("n\t1\ta:1,2\ta:3,4\tb:5,6\nn\t2\ta:7\n", "nodes"), "max_slot_values": 2}
    report = pglite.validate(edges, **options)
    assert (problems_of(report), report.summary["capped_values"]) == ([("slot-capped", 1)], 2)
    assert slots_of(pglite.load_graph(edges, **options)) == {("n", 1): {"a": [1, 2], "b": [5, 6]}, ("n", 2): {"a": [7]}}


@pytest.mark.parametrize(("second_type", "created"), [("u", "u"), ("i", "node")])
def test_ends_missing_from_the_node_file(write, second_type, created):
    edges, nodes = write("1 2\n2 3\n3 3\n"), write(f"u\t1\n{second_type}\t2\n", "nodes")
    declared = {("u", 1), (second_type, 2)}
    for policy, severity in (("create", "warning"), ("drop", "warning"), ("fail", "error")):
        report = pglite.validate(edges, nodes=nodes, missing_nodes=policy)
        assert problems_of(report, severity) == [("missing-node", 2), ("missing-node", 3)]
        assert (report.ok, report.summary["missing_nodes"]) == (policy != "fail", 1)
    assert set(nodes_of(pglite.load_graph(edges, nodes=nodes))) == {*declared, (created, 3)}
    dropped = pglite.load_graph(edges, nodes=nodes, missing_nodes="drop")
    assert (set(nodes_of(dropped)), entries_of(dropped)) == (declared, [(1, 2), (2, 1)])


def test_an_id_of_several_types_is_an_error_where_the_type_is_not_given(write):
    report = pglite.validate(write("2 3\n1 2\n"), nodes=write("u\t1\ni\t1\nu\t2\ni\t3\n", "nodes"))
    assert problems_of(report) == [("ambiguous-id", 2)]
    assert "'u' and 'i'" in report.problems[0].message


def test_types_with_integer_and_string_ids_share_one_edge_file(write):
    model = pglite.train(write("1\tpen\n2\tpen\n"), nodes=write("u\t1\nu\t2\ni\tpen\n", "nodes"), dim=4)
    assert model.embeddings().select(["type", "id"]).to_pydict() == {"type": ["i", "u", "u"], "id": ["pen", "1", "2"]}
    assert model.table("u").keys().tolist() == [1, 2]


@pytest.mark.parametrize("options", [{}, {"split_slots": ["genres"]}])
def test_a_joined_column_is_split(write, options):
    nodes = write("id,genres\n1,Action|Adventure\n2,Action\n3, Drama | Action\n", "films.csv")
    report = pglite.validate([(1, 2), (2, 3)], nodes=nodes, strict=True, **options)
    assert report.ok
    assert report.summary["slots"]["genres"]["distinct"] == 3
    graph = pglite.load_graph([(1, 2), (2, 3)], nodes=nodes, **options)
    assert [slots["genres"] for slots in slots_of(graph).values()] == [
        ["Action", "Adventure"],
        ["Action"],
        ["Drama", "Action"],
    ]


def test_splitting_a_slot_that_no_node_has_is_refused():
    with pytest.raises(pglite.PgliteError, match="genre"):
        pglite.load_graph([(1, 2)], nodes={"id": [1, 2], "tags": ["a", "b"]}, split_slots="genre")


def test_a_nearly_unique_slot_gets_a_warning():
    nodes = {"id": list(range(30)), "title": [f"Film {number}" for number in range(30)]}
    assert problems_of(pglite.validate([(1, 2)], nodes=nodes), "warning")[-1][0] == "slot-nearly-unique"


def test_partition_folders_give_a_text_table_its_types(write):
    write("id,tag\n1,a\n", "nodes/type=user/part-0.csv")
    write("id,tag\n2,b\n", "nodes/type=item/part-0.csv")
    graph = pglite.load_graph([(1, 2)], nodes="nodes")
    assert slots_of(graph) == {("item", 2): {"tag": ["b"]}, ("user", 1): {"tag": ["a"]}}


@pytest.mark.parametrize(
    ("text", "options", "values"),
    [
        ("id;x\n1;4,75\n2;-12\n3;1.200,5\n", {}, [[4.75], [-12], [1200.5]]),
        ("id;x\n1;4,75\n2;NA\n3;1,5\n", {}, [[4.75], None, [1.5]]),
        ("id\tx\n1\t4,75\n2\t12\n3\t1,5\n", {"float_features": "x:1"}, [[4.75], [12], [1.5]]),
        ('id,x\n1,"1,007.25"\n2,"2,500"\n3,12.5\n', {}, [[1007.25], [2500], [12.5]]),
        ('id,x\n1,"1,007.25"\n2,"2,500"\n3,"1,2"\n', {"float_features": "x:2"}, [[1, 7.25], [2, 500], [1, 2]]),
        ("id;x\n1;4,75\n2;12\n3;1,5,9\n", {}, [[4, 75], [12], [1, 5, 9]]),
        ("id;x\n1;4,75\n2;12\n3;1,5\n", {"float_features": "x:0"}, [[4, 75], [12], [1, 5]]),
        ('id,x\n1,"1,234"\n2,12\n3,"1,500"\n', {}, [[1234], [12], [1500]]),
        ('id,x\n1,"101,234"\n2,120\n3,"101,500"\n', {}, [[101, 234], [120], [101, 500]]),
        ("id;x\n1;1.234\n2;12\n3;1.500\n", {}, [[1234], [12], [1500]]),
        ("id;x\n1;1.234\n2;1.25\n3;2\n", {}, [[pytest.approx(1.234)], [1.25], [2]]),
        ("id;x\n1;4,75 €\n2;1 200,5 €\n3;-2 €\n", {}, [[4.75], [1200.5], [-2]]),
        ('id,x\n1,$4.75\n2,"-$1,200"\n3,0\n', {}, [[4.75], [-1200], [0]]),
        ("id,x\n1,1 day\n2,2 days\n3,N/A\n", {}, [[1], [2], None]),
        ("id,x\n1,15%\n2,2.5%\n3,\n", {}, [[15], [2.5], None]),
        ("id,x\n1,90 min\n2,2 Seasons\n3,1 Season\n", {}, [["90 min"], ["2 Seasons"], ["1 Season"]]),
        ("id,x\n1,c1\n2,c2\n3,c3\n", {}, [["c1"], ["c2"], ["c3"]]),
        ('id,x\n1,"[1 2\n 3]"\n2,"[ 4\r\n 10]"\n3,[]\n', {}, [[1, 2, 3], [4, 10], None]),
        ("id,x\n1,\"['a' 'b'\n 'c']\"\n2,['a']\n3,[]\n", {}, [["a", "b", "c"], ["a"], None]),
        ('id,x\n1,"[0.5 1.\n 2. ]"\n2,"[1. 2.\n 3.]"\n3,\n', {}, [[0.5, 1, 2], [1, 2, 3], None]),
        ('id,x\n1,"a, b"\n2,"b, a"\n3,a\n', {}, [["a", "b"], ["b", "a"], ["a"]]),
        ('id,x\n1,"Paris, TX"\n2,"Waco, TX"\n3,Paris\n', {}, [["Paris, TX"], ["Waco, TX"], ["Paris"]]),
        ("id\tx\n1\t[np.float64(0.5), np.float64(1.0)]\n2\tc(0.25, 2)\n3\t[1, 2]\n", {}, [[0.5, 1], [0.25, 2], [1, 2]]),
        ("id\tx\n1\t{'a', 'b c'}\n2\tc(\"a\", \"d\")\n3\tset()\n", {}, [["a", "b c"], ["a", "d"], None]),
        ("id\tx\n1\t{'a': 'b'}\n2\tc(o)\n3\t{x}\n", {}, [["{'a': 'b'}"], ["c(o)"], ["{x}"]]),
    ],
)
def test_numbers_and_lists_as_spreadsheets_python_and_r_spell_them(write, text, options, values):
    graph = pglite.load_graph([(1, 2), (2, 3)], nodes=write(text, "nodes.csv"), **options)
    assert [slots.get("x") for slots in slots_of(graph).values()] == values


def test_a_matrix_with_pandas_s_column_numbers(write):
    graph = pglite.load_graph([(1, 2)], nodes=write("id,0,1\n1,0.5,0.25\n2,1.5,2.5\n", "nodes.csv"))
    assert list(slots_of(graph).values()) == [{"0": [0.5], "1": [0.25]}, {"0": [1.5], "1": [2.5]}]


def test_arrays_that_numpy_cut_short_are_named(write):
    nodes = write("id,x\n1,[0.41 -0.06 0.3 ... 0.1 0.2 0.3]\n2,[-0.4 0.06 0.3 ... -0.1 0.2 0.3]\n", "nodes.csv")
    problem = pglite.validate([(1, 2)], nodes=nodes).problems[0]
    assert problem.severity == "error"
    assert "NumPy has cut short" in problem.message


def test_a_warm_start_says_which_features_are_gone(write, caplog):
    first = pglite.train([(1, 2), (2, 3)], nodes=write("id,x\n1,0.5\n2,1.5\n3,0.1\n", "nodes.csv"), dim=4)
    pglite.train([(1, 2), (2, 3)], warm_start=first, nodes=None)
    assert "the last run used features that the input lacks: 'x'" in caplog.text


def test_a_row_of_whole_numbers_with_points_is_no_header(write):
    assert pglite.validate([(1, 2)], nodes=write("2,3,4.0\n3,4,1.0\n", "nodes.csv")).counts == {"format": 1}
