"""Logs with the columns that well-known exports have. Each is read right with no flag, or refused with one to paste."""

import csv
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from support import call

import pglite


def cells(kind, n_rows, random):
    """A column of some kind. Columns of one kind draw on the same values."""
    draws = random.integers(0, max(n_rows // 5, 6), n_rows)
    skewed = (random.random(n_rows) ** 2 * max(n_rows // 3, 7)).astype(int)
    rows = np.arange(n_rows)
    words = [first + second for first in ("al", "bo", "cy", "di", "ed", "fa") for second in ("ma", "ri", "no", "lu")]
    return {
        "row": rows,
        "key": 9000 + 7 * rows + rows % 3,
        "uuid": [f"{value:x}" for value in random.integers(2**60, 2**61, n_rows)],
        "user": 1 + draws,
        "sorted": 1 + np.sort(draws),
        "item": 1 + skewed,
        "account": 40_000_000 + 1_000_003 * draws,
        "name": [words[draw % 24] + "x" * (draw // 24) for draw in draws],
        "code": [f"B{value:03}X" for value in skewed],
        "entity": [f"Q{draw}" for draw in draws],
        "word": random.choice(["view", "cart", "buy"], n_rows),
        "property": random.choice(["P31", "P279"], n_rows),
        "few": random.integers(0, 3, n_rows),
        "stars": random.choice([1, 2, 3, 4, 4, 5, 5], n_rows),
        "count": random.geometric(0.4, n_rows),
        "real": random.random(n_rows).round(3) + 0.0005,
        "epoch": 1_600_000_000 + 37 * rows,
        "date": [f"2024-03-{1 + row * 27 // n_rows:02} 10:{row % 60:02}:00" for row in rows],
        "year": random.integers(1990, 2020, n_rows),
        "flag": random.choice(["True", "False"], n_rows),
        "prose": [f"it was the best thing that I ever had, take {row}" for row in rows],
    }[kind]


def write_log(columns, n_rows):
    """`columns` are NAME=KIND, or for a file without a header only the kinds."""
    names, _, kinds = zip(*(column.rpartition("=") for column in columns.split()), strict=True)
    random = np.random.default_rng(n_rows)
    with Path("log.csv").open("w", newline="") as file:
        rows = zip(*(cells(kind, n_rows, random) for kind in kinds), strict=True)
        csv.writer(file).writerows([names] * any(names) + list(rows))
    return "log.csv"


# Each has the columns, the roles in the order source, target, others, and the node types.
LOGS = [
    ("userId=sorted movieId=item rating=stars timestamp=epoch", "userId movieId time:timestamp", "movie user"),
    ("userId=user movieId=item tag=word timestamp=epoch", "userId movieId time:timestamp", "movie user"),
    (
        "timestamp=epoch visitorid=user event=word itemid=item",
        "visitorid itemid time:timestamp relation:event",
        "item visitor",
    ),
    (
        "InvoiceNo=sorted StockCode=code Quantity=count InvoiceDate=date CustomerID=user Country=word",
        "CustomerID StockCode time:InvoiceDate",
        "customer stock",
    ),
    (
        "t_dat=date customer_id=uuid article_id=item price=real sales_channel_id=few",
        "customer_id article_id time:t_dat",
        "article customer",
    ),
    (
        "Id=row ProductId=code UserId=entity ProfileName=name Score=stars Time=epoch Text=prose",
        "UserId ProductId time:Time",
        "product user",
    ),
    (
        "reviewerID=entity asin=code reviewerName=name overall=stars unixReviewTime=epoch",
        "reviewerID asin time:unixReviewTime",
        "asin reviewer",
    ),
    ("user_id=entity parent_asin=code rating=stars timestamp=epoch", "user_id parent_asin time:timestamp", "asin user"),
    (
        "review_id=uuid user_id=entity business_id=code stars=stars date=date",
        "user_id business_id time:date",
        "business user",
    ),
    ("User-ID=user ISBN=code Book-Rating=stars", "User-ID ISBN", "isbn user"),
    (
        "user_id=user item_id=item category_id=item behavior=word ts=epoch",
        "user_id item_id time:ts relation:behavior",
        "item user",
    ),
    ("user_id=user video_id=item author_id=user play_time=count", "user_id video_id", "user video"),
    ("session_id=sorted item_id=item date=date", "session_id item_id time:date", "item session"),
    ("transaction_id=sorted item=name", "transaction_id item", "item transaction"),
    ("userID=user artistID=item weight=count", "userID artistID", "artist user"),
    ("farm_id=user crop_id=item", "farm_id crop_id", "crop farm"),
    ("student_id=user teacher_id=item", "student_id teacher_id", "student teacher"),
    ("user_id=user user_name=name item_id=item item_name=code", "user_id item_id", "item user"),
    ("txn_id=key payer=user payee=user amount=real", "payer payee", "node"),
    ("txn_id=key giver=account taker=account amount=real", "giver taker", "node"),
    ("ref=uuid debtor=name creditor=name booked=date", "debtor creditor time:booked", "node"),
    ("step=sorted type=word amount=real nameOrig=entity nameDest=entity", "nameOrig nameDest relation:type", "node"),
    (
        "hash=uuid block_number=sorted from_address=entity to_address=entity value=real",
        "from_address to_address",
        "node",
    ),
    (
        "ride_id=uuid started_at=date start_station_id=user end_station_id=user",
        "start_station_id end_station_id time:started_at",
        "node",
    ),
    (
        "VendorID=few pickup_datetime=date PULocationID=user DOLocationID=user",
        "PULocationID DOLocationID time:pickup_datetime",
        "node",
    ),
    ("match_id=row home_team_id=user away_team_id=user", "home_team_id away_team_id", "node"),
    ("year=year carrier=word origin=name dest=name distance=count", "origin dest", "node"),
    ("mentor_id=user mentee_id=user", "mentor_id mentee_id", "node"),
    ("user_id=user friend_id=user", "user_id friend_id", "node"),
    ("paper_id=user cited_paper_id=user", "paper_id cited_paper_id", "node"),
    ("employee_id=row name=name manager_id=user", "employee_id manager_id", "node"),
    ("user_id=account author_id=account", "user_id author_id", "node"),
    ("id=row parent=user title=prose", "id parent", "node"),
    ("Source=user Target=user Type=word Id=row Weight=real", "Source Target relation:Type", "node"),
    ("head=entity relation=property tail=entity", "head tail relation:relation", "node"),
    ("entity1=name link=word entity2=name", "entity1 entity2 relation:link", "node"),
    ("region=few giver=user taker=user", "giver taker", "node"),
    (
        "txn_id=key currency=word debtor_account=account creditor_account=account",
        "debtor_account creditor_account",
        "node",
    ),
    ("creditor_iban=entity debtor_iban=entity booked_at=date", "debtor_iban creditor_iban time:booked_at", "node"),
    ("txn_id=key giver=sorted taker=user", "giver taker", "node"),
    ("order_id=key customer_account=user sku=code store=word", "customer_account sku", "customer sku"),
    ("user=name subreddit=entity posts=count", "user subreddit", "subreddit user"),
    ("user_id=user artist_id=item app=word", "user_id artist_id", "artist user"),
    ("user_id=user event_id=item timestamp=epoch", "user_id event_id time:timestamp", "event user"),
    ("userId=user movieId=item start_position=count end_position=count", "userId movieId", "movie user"),
    ("hotel_id=item guest_id=user", "guest_id hotel_id", "guest hotel"),
    ("post_id=user reply_to_id=user", "post_id reply_to_id", "node"),
    ("student=user skill=item secs=user", "student skill", "skill student"),
    ("account word account", "1 3 relation:2", "node"),
    ("sorted item stars epoch", "1 2 time:4", "node"),
    ("sorted item item word epoch", "1 2 time:5 relation:4", "node"),
    ("user user few", "1 2", "node"),
    ("user user epoch", "1 2 time:3", "node"),
    ("user item count", "1 2", "node"),
    ("epoch user user", "2 3 time:1", "node"),
    ("date name name", "2 3 time:1", "node"),
    ("key user user real", "2 3", "node"),
    ("uuid name name", "2 3", "node"),
    ("entity property entity", "1 3 relation:2", "node"),
    ("entity word code", "1 3 relation:2", "node"),
    ("account word account date", "1 3 time:4 relation:2", "node"),
    ("user few user", "1 3 relation:2", "node"),
    ("name name word", "1 2 relation:3", "node"),
    ("entity code prose", "1 2", "node"),
    ("entity code stars date", "1 2 time:4", "node"),
]


@pytest.mark.parametrize("n_rows", [80, 3000])
@pytest.mark.parametrize(("columns", "roles", "types"), LOGS, ids=[log[0] for log in LOGS])
def test_a_log_needs_no_flag(columns, roles, types, n_rows):
    report = pglite.validate(write_log(columns, n_rows))
    assert report.ok, report.problems
    source, target, *others = roles.split()
    expected = {"source": source, "target": target} | dict(other.split(":") for other in others)
    assert {role: str(label) for role, label in report.files[0]["columns"].items()} == expected
    assert sorted(report.summary["node_types"]) == types.split()


@pytest.mark.parametrize(
    ("columns", "flags"),
    [
        ("user_id=user book_id=item movie_id=item", []),
        ("name name name", []),
        ("key entity code real", []),
        ("user=user item=item imdb_rating=stars critic_rating=stars", ["--task", "recommend"]),
        ("user=user item=item liked=word", ["--task", "recommend"]),
        ("tutor_id=item learner_id=user", []),
        ("src=user dst=user amount=real count=count", ["--weighted"]),
        ("src=user dst=user time=epoch", ["--weighted"]),
        ("sorted item stars epoch", ["--task", "recommend"]),
        ("user=user item=item rating=count", ["--task", "recommend"]),
    ],
)
def test_an_open_reading_is_refused_with_flags_that_work(columns, flags):
    log = write_log(columns, 300)
    refused = call("validate", log, *flags)
    offered = re.findall(r"--(?:columns|types|min-weight) [\w,.']*\w", refused.stdout)
    assert (refused.returncode, bool(offered)) == (1, True)
    for remedy in offered:
        assert call("validate", log, *flags, *shlex.split(remedy)).returncode == 0
