"""A column of times is read in any form that it settles."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from support import problems_of

import pglite
from pglite.loaders.inputs import EdgeInput, Inputs
from pglite.loaders.load import load
from pglite.options.inputs import InputOptions

MOMENTS = [datetime(2023, 1, 2, 9, 5, tzinfo=UTC) + timedelta(days=5 * step, hours=step) for step in range(8)]


def log_of(times, header="user,item,time\n"):
    return header + "".join(f'{row},{100 + row % 3},"{time}"\n' for row, time in enumerate(times))


def tally_of(source):
    options = InputOptions()
    findings = load(Inputs([EdgeInput(source, options)], []), options).findings
    assert not findings.failed
    return findings.readings[0].tally


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S.%f UTC",
        "%Y-%m-%dT%H:%M:%S+00:00",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%-m/%-d/%y %-H:%M",
        "%d.%m.%Y %H:%M:%S",
        "%d %b %Y %H:%M",
        "%B %d, %Y %I:%M:%S %p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %H:%M:%S +0000 %Y",
        "%d/%b/%Y:%H:%M:%S +0000",
    ],
)
@pytest.mark.parametrize("header", ["user,item,time\n", ""])
def test_dates(write, form, header):
    tally = tally_of(write(log_of([moment.strftime(form) for moment in MOMENTS], header)))
    assert (tally.earliest, tally.latest, tally.n_time_gaps) == (MOMENTS[0].timestamp(), MOMENTS[-1].timestamp(), 0)


@pytest.mark.parametrize("per_second", [1, 1000, 10**9])
def test_counts_since_1970_and_arrows_own_types(write, per_second):
    counts = [int(moment.timestamp()) * per_second for moment in MOMENTS]
    table = {"user": range(8), "item": range(8)}
    for source in (write(log_of(counts, "")), pa.table(table | {"at": counts}), pa.table(table | {"at": MOMENTS})):
        assert tally_of(source).latest == MOMENTS[-1].timestamp()


def test_a_day_past_the_twelfth_settles_the_order_wherever_it_stands(write):
    assert (
        tally_of(write(log_of(["2/1/2023"] * 3000 + ["13/1/2023"]))).earliest
        == datetime(2023, 1, 2, tzinfo=UTC).timestamp()
    )
    assert (
        tally_of(write(log_of(["2/1/2023"] * 3000 + ["2/13/2023"]))).earliest
        == datetime(2023, 2, 1, tzinfo=UTC).timestamp()
    )


@pytest.mark.parametrize(
    ("times", "problem", "words"),
    [
        (["1/2/2023", "2/1/2023", "3/3/2023"], ("ambiguous", None), "no day past the 12th"),
        (["13/2/2023", "2/13/2023", "3/3/2023"], ("ambiguous", None), "both orders"),
        (["2023-02-28", "2023-02-30", "2023-03-01"], ("bad-time", 3), "YYYY-MM-DD"),
        (["2023-02-28", "", "2023-03-01"], ("bad-time", 3), "found ''"),
        ([1650000000, 1650000001, 1650000002000], ("bad-time", 4), "which is in milliseconds"),
        (["2023-02-28"] * 3, ("bad-time", None), "the same one in every row"),
    ],
)
def test_times_that_give_no_order_are_errors_only_where_they_are_used(write, times, problem, words):
    assert pglite.validate(write(log_of(times)), strict=True).ok
    report = pglite.validate("edges.txt", time_column="time", task="recommend")
    assert problems_of(report) == [problem]
    assert words in report.problems[0].message
    with pytest.raises(pglite.DataError, match=words):
        pglite.train("edges.txt", holdout=0.3, holdout_by="time")


def test_options_name_the_columns_or_turn_them_off(write):
    write("a,b,born,kind,step,type\n1,2,2001-01-01,x,5,u\n2,3,2002-01-01,y,6,v\n")
    chosen = pglite.validate("edges.txt", time_column="step", relation_column="4").files[0]["columns"]
    assert chosen == {"source": "a", "target": "b", "time": "step", "relation": "kind"}
    chosen = pglite.validate("edges.txt", time_column="none", relation_column="none").files[0]["columns"]
    assert chosen == {"source": "a", "target": "b"}
    assert tally_of("edges.txt").relations == {"u": 1, "v": 1}
    for options in ({"time_column": "when"}, {"columns": "a,b", "relation_column": "b"}):
        assert problems_of(pglite.validate("edges.txt", **options)) == [("columns", 1)]
