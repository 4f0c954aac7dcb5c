"""The chooser of columns gives one answer for text, Parquet and frames, and takes the types that a file names."""

import csv
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import call, nodes_of, problems_of, read

import pglite

WHO = ["ada", "ben", "cleo", "dan", "ada"]
WHOM = ["ben", "cleo", "dan", "ada", "cleo"]
THINGS = ["x1", "x2", "x1", "x3", "x3"]
COUNT = [1, 2, 3, 4, 5]
KEYS = ["k9", "k4", "k7", "k1", "k2"]
KINDS = ["met", "met", "paid", "met", "paid"]
DAYS = [f"2025-03-0{day}" for day in COUNT]
SECONDS = [1_700_000_000 + second for second in COUNT]
STARS = [4.5, 3, 5, 1, 2.5]
YEARS = [1990, 2001, 1987, 2010, 2004]


def as_text(columns, delimiter=",", *, header=True):
    text = io.StringIO()
    rows = [list(columns)] * header + list(zip(*columns.values(), strict=True))
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def choice_of(source, **options):
    report = pglite.validate(source, **options)
    assert report.ok, report.problems
    columns = report.files[0]["columns"]
    return [columns[role] for role in columns if role not in ("time", "relation")], list(report.counts)


@pytest.mark.parametrize(
    ("columns", "options", "chosen", "warnings"),
    [
        ({"id": KEYS, "subject": WHO, "predicate": KINDS, "object": WHOM}, {}, "subject object", ""),
        ({"head": WHO, "relation": KINDS, "tail": WHOM}, {}, "head tail", ""),
        ({"h": WHO, "r": KINDS, "t": WHOM}, {}, "h t", ""),
        ({"id": COUNT, "customer_id": WHO, "sku": THINGS, "bought_at": DAYS}, {}, "customer_id sku", ""),
        ({"edge_id": COUNT, "who": WHO, "whom": WHOM}, {}, "who whom", ""),
        ({"id": WHO, "friend_id": WHOM, "since": YEARS}, {}, "id friend_id", ""),
        ({"timestamp": SECONDS, "user": WHO, "item": THINGS}, {}, "user item", ""),
        ({"user_id": WHO, "user_name": WHOM, "item_id": THINGS}, {}, "user_id item_id", ""),
        ({"from_name": KEYS, "from_id": WHO, "to_name": THINGS, "to_id": WHOM}, {}, "from_id to_id", ""),
        ({"hash": KEYS, "to_address": WHOM, "from_address": WHO}, {}, "from_address to_address", ""),
        (
            {"start_time": DAYS, "end_time": DAYS, "start_station": WHO, "end_station": WHOM},
            {},
            "start_station end_station",
            "",
        ),
        ({"src_ip": WHO, "src_port": COUNT, "dst_ip": WHOM}, {}, "src_ip dst_ip", ""),
        ({"protein1": WHO, "taxon": KINDS, "protein2": WHOM}, {}, "protein1 protein2", ""),
        ({"a:START_ID(P)": WHO, "year:int": YEARS, "b:END_ID(P)": WHOM}, {}, "a:START_ID(P) b:END_ID(P)", ""),
        ({"user_id:token": WHO, "item_id:token": THINGS}, {}, "user_id:token item_id:token", ""),
        ({"sender": WHO, "receiver": WHOM, "start": DAYS, "end": DAYS}, {}, "sender receiver", ""),
        ({"user": WHO, "item": THINGS, "source": KINDS}, {}, "user item", ""),
        ({"guest": WHO, "room": THINGS, "from": YEARS, "to": [2020] * 5}, {}, "guest room", ""),
        ({"ligand": WHO, "target": THINGS, "source": KINDS}, {}, "ligand target", ""),
        ({"review_id": KEYS, "user_id": WHO, "book_id": THINGS}, {}, "user_id book_id", ""),
        ({"id": COUNT, "giver": WHO, "taker": WHOM}, {}, "giver taker", ""),
        ({"src": WHO, "dst": WHOM, "time": SECONDS}, {}, "src dst", ""),
        ({"src": WHO, "dst": WHOM, "time": SECONDS, "stars": STARS}, {}, "src dst", "unused-weights"),
        ({"src": WHO, "dst": WHOM, "when": YEARS, "x": STARS}, {"weighted": True}, "src dst x", ""),
        ({"src": WHO, "dst": WHOM, "x": SECONDS, "y": STARS}, {"weighted": True}, "src dst y", ""),
        ({"userId": COUNT, "filmId": COUNT[::-1]}, {}, "userId filmId", ""),
        ({"userId": COUNT, "filmId": COUNT[::-1]}, {"types": "user,film"}, "userId filmId", ""),
        ({"userId": COUNT, "filmId": YEARS}, {}, "userId filmId", ""),
        ({"user_id": WHO, "friend_id": WHOM}, {}, "user_id friend_id", ""),
        ({"user_id": WHO, "other_user_id": WHOM}, {}, "user_id other_user_id", ""),
    ],
)
def test_every_format_gets_the_same_choice(write, columns, options, chosen, warnings):
    pq.write_table(pa.table(columns), "edges.parquet")
    for source in (columns, "edges.parquet"):
        assert choice_of(source, **options) == (chosen.split(), warnings.split())
    assert choice_of(write(as_text(columns)), header=True, **options) == (chosen.split(), warnings.split())


@pytest.mark.parametrize(
    ("columns", "chosen"),
    [
        ([WHO, KINDS, WHOM], [1, 3]),
        ([COUNT, WHO, WHOM], [2, 3]),
        ([COUNT, [11, 12, 13, 14, 11], [12, 13, 14, 11, 13]], [2, 3]),
        ([DAYS, WHO, WHOM], [2, 3]),
        ([WHO, WHOM, KINDS], [1, 2]),
        ([WHO, THINGS, KINDS, DAYS], [1, 2]),
        ([["New York", "San Jose", "Los Gatos"], ["San Jose", "Los Gatos", "New York"], ["by air"] * 3], [1, 2]),
    ],
)
def test_without_names_the_values_decide(write, columns, chosen):
    assert choice_of(write(as_text(dict(enumerate(columns)), "\t", header=False))) == (chosen, [])


@pytest.mark.parametrize(
    ("columns", "options", "chosen"),
    [
        ([range(1, 41), [7, 31, 12, 25] * 10, range(60, 20, -1)], {"weighted": True}, [1, 2, 3]),
        ([range(40), range(1_027_790_447, 1_027_790_487), [1, 5, 3, 4] * 10], {"weighted": True}, [1, 2, 3]),
        ([range(10**18, 10**18 + 40), range(300, 260, -1), [1, 5, 3, 4] * 10], {}, [1, 2]),
    ],
)
def test_ids_that_look_like_times_or_row_numbers_stay_ends_beside_weights(write, columns, options, chosen):
    assert choice_of(write(as_text(dict(enumerate(columns)), "\t", header=False)), **options)[0] == chosen


def test_a_relation_shows_in_a_file_whose_first_rows_share_no_node(write):
    rows = [f"e{row}\tr{row % 40}\te{row + 300}\n" for row in range(900)]
    assert choice_of(write("".join(rows)), header=False) == ([1, 3], [])


def test_parts_get_the_choice_of_the_first(write):
    write(as_text(dict(enumerate([WHO, KINDS, WHOM])), header=False), "parts/a")
    write("eve,met,fay\neve,met,ada\n", "parts/b")
    edges, problems = read("parts")
    assert ("eve", "fay") in edges
    assert problems == []


def test_a_run_prints_its_choice(write):
    done = call("train", write(as_text({"at": DAYS, "payer_id": WHO, "shop_id": THINGS})), "-o", "out", "--dim", 4)
    assert "source: column 'payer_id', target: column 'shop_id', time: column 'at'" in done.stderr.splitlines()[0]


TYPED = {
    "source": [1, 1, 2, "a"],
    "source_type": ["user", "user", "user", "tag"],
    "target": [1, 2, 1, 1],
    "target_type": ["item", "user", "item", "item"],
}


def test_columns_of_types_are_honoured(write):
    frame = TYPED | {"source": list(map(str, TYPED["source"]))}
    for source in (frame, write(as_text(TYPED))):
        report = pglite.validate(source, strict=True)
        assert report.ok
        assert report.summary["edge_types"] == {"user-item": 2, "user-user": 1, "tag-item": 1}
        assert nodes_of(pglite.load_graph(source)) == [("item", 1), ("tag", "a"), ("user", 1), ("user", 2)]
    assert pglite.load_graph(frame, types="a,b", id_type="string").node_types == ["a", "b"]
    assert problems_of(pglite.validate(frame | {"target_type": ["item", None, "item", ""]})) == [
        ("bad-type", 2),
        ("bad-type", 4),
    ]


def test_a_model_takes_back_the_typed_pairs_that_it_was_trained_on(write):
    pairs = write(as_text(TYPED), "pairs.csv")
    model = pglite.train(pairs, "out", task="recommend", dim=4)
    scores = [float(line.split()[2]) for line in call("score", "out", "--pairs", pairs).stdout.splitlines()[1:]]
    rows = zip(*TYPED.values(), strict=True)
    expected = [model.score(source, target, types=[one, other])[0] for source, one, target, other in rows]
    assert scores == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("id_column", "types", "node_type", "warnings"),
    [
        ("user_id", "user,item", "user", []),
        ("movieId", "user,item", "item", []),
        ("customer", "a,b", "a", []),
    ],
)
@pytest.mark.parametrize("policy", ["create", "drop", "fail"])
def test_a_node_file_may_list_one_type_alone(id_column, types, node_type, warnings, policy):
    options = {"types": types, "nodes": {id_column: [1, 2], "genre": ["a", "b"]}, "missing_nodes": policy}
    edges = [(1, 2), (2, 1), (2, 2)]
    assert list(pglite.validate(edges, **options).counts) == warnings
    graph = pglite.load_graph(edges, **options)
    assert (graph.n_nodes, graph.n_edges) == (4, 3)
    assert graph.pull_slots([1, 2], node_type)["genre"].values.tolist() == [0, 1]


def test_without_types_such_a_node_file_gets_one_warning():
    report = pglite.validate([(100 + user, user % 2) for user in range(30)], nodes={"id": [0, 1]})
    assert report.counts == {"missing-node": 1}
    assert "--types" in report.problems[0].message


def order_lines(header):
    """Three lines an order, each with its number, date, customer, product and quantity."""
    rows = [
        f"SO{100 + order},2024-03-{1 + order // 9:02},c{order * 7 % 53}@shop.test,P-{(order * 31 + line) % 97},1\n"
        for order in range(200)
        for line in range(3)
    ]
    return f"{header}\n{''.join(rows)}"


@pytest.mark.parametrize(
    ("order", "customer", "product"),
    [
        ("Order No.", "Customer No.", "Item SKU"),
        ("Order Number", "Customer Number", "Item Number"),
        ("order_id", "cust_no", "prod_code"),
        ("Order ID", "Email", "SKU"),
        ("Order ID", "Account", "Product Code"),
        ("Beleg", "Customer Ref", "Variant SKU"),
    ],
)
def test_the_number_of_an_order_is_no_end_beside_a_customer_and_a_product(write, order, customer, product):
    report = pglite.validate(write(order_lines(f"{order},date,{customer},{product},qty")), task="recommend")
    assert report.files[0]["columns"] == {"source": customer, "target": product, "time": "date", "rating": "qty"}


def test_a_customer_is_not_silently_linked_to_its_own_orders(write):
    report = pglite.validate(write(order_lines("Bestellnr,Datum,Kundennr,Artikelnr,Menge")), task="recommend")
    assert [problem.code for problem in report.problems] == ["ambiguous"]
    assert "--columns Kundennr,Artikelnr" in report.problems[0].message


def test_an_end_whose_column_is_empty_gives_bad_rows(write):
    rows = "".join(f"{row % 40},,2024-01-{1 + row % 28:02}\n" for row in range(99))
    report = pglite.validate(write(f"customer,product,date\n{rows}"), task="recommend")
    assert "empty-id" in {problem.code for problem in report.problems}


@pytest.mark.parametrize(
    ("text", "roles"),
    [
        ("Paid To,Paid By\n1,2\n", {"source": "Paid By", "target": "Paid To"}),
        ("Beneficiary,Originator\n1,2\n", {"source": "Originator", "target": "Beneficiary"}),
        ("user,item,Event Name\n1,2,view\n", {"source": "user", "target": "item", "relation": "Event Name"}),
        (
            "Source,Target,Type,Label\n1,2,Directed,a\n2,3,Directed,a\n3,1,Directed,b\n",
            {"source": "Source", "target": "Target", "relation": "Label"},
        ),
        (
            "subject,predicate,object,score\n1,a,2,5\n2,a,3,1\n3,b,1,4\n",
            {"source": "subject", "target": "object", "relation": "predicate"},
        ),
    ],
)
def test_the_columns_of_facts_and_payments(write, text, roles):
    assert pglite.validate(write(text), task="recommend").files[0]["columns"] == roles


def test_relations_are_trimmed_and_those_that_differ_in_case_get_a_warning():
    facts = {"head": [1, 2, 3], "relation": ["treats", " treats\u00a0", "Treats"], "tail": [2, 3, 1]}
    (problem,) = pglite.validate(facts, task="recommend").problems
    assert "the relations 'treats' and 'Treats' differ" in problem.message
