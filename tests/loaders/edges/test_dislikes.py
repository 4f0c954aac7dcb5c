"""With --task recommend, a row that says no makes no edge, and still keeps its item out of the user's list."""

import numpy as np
import pytest
from support import call, read

import pglite

PAIRS = {"user": [1, 1, 2, 2, 3], "item": [7, 8, 7, 9, 8]}
ALL = list(zip(*PAIRS.values(), strict=True))


@pytest.mark.parametrize(
    ("columns", "options", "liked"),
    [
        ({"rating": [1, 2, 3, 4, 5]}, {}, "00111"),
        ({"rating": [0.5, 2.5, 3, 4, 5]}, {}, "00111"),
        ({"stars": [4, 5, 4, 5, 5]}, {}, "11111"),
        ({"rating": [1, 1, 1, 1, 1]}, {}, "11111"),
        ({"rating": [1, 5, 6, 10, None]}, {}, "00111"),
        ({"rating": [-2, 0, 1, 2, -1]}, {}, "00110"),
        ({"rating": [0, 1, 1, 0, 1]}, {}, "01101"),
        ({"score": [1, 5, 4, 2, 5]}, {}, "01101"),
        ({"score": [0.1, 0.2, 0.9, 0.3, 0.8]}, {}, "11111"),
        ({"plays": [1, 1, 2, 4, 5]}, {}, "11111"),
        ({"liked": [True, False, True, True, False]}, {}, "10110"),
        ({"is_recommended": ["Yes", "no", "YES", "", "no"]}, {}, "10110"),
        ({"feedback": ["like", "dislike", "like", "like", "like"]}, {}, "10111"),
        ({"disliked": [True, False, True, True, False]}, {}, "01001"),
        ({"feedback": ["positive", "negative", "neutral", "positive", "negative"]}, {}, "10110"),
        ({"rating": ["1/5", "2 stars", "3.0 out of 5 stars", "4/5", "5 stars"]}, {}, "00111"),
        ({"imdb_rating": [9, 9, 9, 2, 2], "my_rating": [1, 2, 3, 4, 5]}, {}, "00111"),
        ({"label": [1, 0, 1, 1, 0]}, {}, "10110"),
        ({"verified": [True, False, True, True, False]}, {}, "11111"),
        ({"weight": [2, 0, -1, 1, 1]}, {}, "10011"),
        ({"Quantity": [2, 0, -1, 1, 1]}, {}, "11011"),
        ({"Lineitem quantity": [2, 1, -1, None, 1]}, {}, "11011"),
        ({"qty": [2, 0, -1, 1, 1]}, {"task": "similarity"}, "11111"),
        ({"amount": [2, 0, -1, 1, 1]}, {"weighted": True}, "10011"),
        ({"hours": [2, 0, 3, 1, 1], "voted_up": [1, 1, 0, 1, 1]}, {"weighted": True}, "10011"),
        ({"rating": [1, 2, 3, 4, 5]}, {"weighted": True}, "00111"),
        ({"rating": [1, 2, 3, 4, 5]}, {"min_weight": 4}, "00011"),
        ({"rating": [1, 2, 3, 4, 5]}, {"min_weight": 0}, "11111"),
        ({"liked": [True, False, True, True, False]}, {"min_weight": 0}, "11111"),
        ({"a": [9] * 5, "b": [0.1, 0.7, 0.3, 0.9, 0.5]}, {"min_weight": 0.3, "columns": "user,item,b"}, "01111"),
        ({"rating": [1, 2, 3, 4, 5]}, {"task": "similarity"}, "11111"),
        ({"plays": [1, 1, 2, 4, 5]}, {"task": "similarity", "min_weight": 2}, "00111"),
    ],
)
def test_which_rows_are_liked(write, columns, options, liked):
    table = PAIRS | columns
    rows = [table, *zip(*table.values(), strict=True)]
    text = "".join(",".join("" if cell is None else str(cell) for cell in row) + "\n" for row in rows)
    for source in (table, write(text)):
        edges, _ = read(source, **{"task": "recommend"} | options)
        assert [edge[:2] for edge in edges] == [pair for pair, mark in zip(ALL, liked, strict=True) if mark == "1"]


def test_the_scale_is_that_of_all_rows(write):
    ratings = [1, 2, 3, 4, 5] * 400 + [6, 7, 8, 9, 10] * 200
    write("user,item,rating\n" + "".join(f"{row},{row % 9},{rating}\n" for row, rating in enumerate(ratings)))
    assert pglite.validate("edges.txt", task="recommend").edges == 1000


def test_a_few_ratings_past_the_scale_do_not_move_its_middle(write):
    ratings = [1, 2, 3, 4, 5] * 40 + [999]
    write("user,item,rating\n" + "".join(f"{row},{row % 9},{rating}\n" for row, rating in enumerate(ratings)))
    (problem,) = pglite.validate("edges.txt", task="recommend").problems
    assert "found 1 above that, up to 999; mend them, or pass --min-weight 3 " in problem.message
    assert pglite.validate("edges.txt", task="recommend", min_weight=3).edges == 121


def test_later_ratings_keep_to_the_models_scale():
    model = pglite.train(PAIRS | {"rating": [1, 2, 3, 4, 5]}, task="recommend", dim=4)
    for ratings, words in (([2, 4, 6, 8, 10], "ratings up to 5"), ([None] * 5, "the rating in column 'rating'")):
        assert words in pglite.validate(PAIRS | {"rating": ratings}, against=model).problems[0].message
    renamed = {"user": [9, 9], "item": [7, 9], "stars": [5, 2]}
    assert model.recommend(edges=renamed).equals(model.recommend(edges={**renamed, "rating": renamed["stars"]}))


def test_stars_need_no_header(write):
    write("".join(f"{row % 7}::{100 + row}::{1 + row % 5}::{978300000 + row}\n" for row in range(50)))
    report = pglite.validate("edges.txt", task="recommend")
    assert (report.edges, report.files[0]["skipped"]) == (30, {"disliked": 20})


def test_a_rating_that_is_no_number_is_a_bad_row(write):
    assert read(write("user,item,rating\n1,2,5\n1,3,4\n1,4,good\n"), task="recommend") == (None, [("bad-weight", 4)])


def ratings_of_two_genres():
    """Each user rates 24 of the 40 films of the genre that they hate, and 8 of the 40 of the one that they love."""
    random = np.random.default_rng(0)
    rows = []
    for user in range(120):
        for genre, n_films, stars in ((user % 2, 8, 5), (1 - user % 2, 24, 1)):
            rows += [(user, 2 * film + genre, stars) for film in random.choice(40, n_films, replace=False)]
    return rows


def as_csv(rows):
    return "userId,movieId,rating\n" + "".join("{},{},{}\n".format(*row) for row in rows)


def test_lists_hold_neither_the_hated_genre_nor_a_disliked_film(write):
    rows = ratings_of_two_genres()
    done = call("train", write(as_csv(rows)), "-o", "out", "--task", "recommend", "--dim", 16)
    assert "2,880 of 3,840 rows are seen but not liked (a rating below 3" in done.stderr
    model = pglite.load("out")
    lists = model.recommend(k=10).to_pydict()
    assert np.mean(np.array(lists["id"]) % 2 == np.array(lists["neighbor_id"]) % 2) > 0.95
    everything = model.recommend([0], k=80).to_pydict()
    assert set(everything["neighbor_id"]) == set(range(80)) - {film for user, film, _ in rows if user == 0}

    # These few rows would suggest another scale, so the model's line must hold for them.
    newcomer = write(as_csv([(500, 0, 3), (500, 2, 3), (500, 1, 2), (500, 3, 2), (500, 5, 2), (500, 4, 1)]), "new.csv")
    targets = model.recommend(edges=newcomer, k=80)["neighbor_id"].to_pylist()
    assert sorted(targets) == list(range(6, 80))
    assert not any(film % 2 for film in targets[:10])
    assert len(call("score", "out", "--pairs", write(as_csv(rows[:40]), "pairs.csv")).stdout.splitlines()) == 41


def test_a_graph_cannot_smuggle_dislikes_in_as_edges():
    table = PAIRS | {"rating": [1, 2, 3, 4, 5]}
    with pytest.raises(pglite.ConfigError, match="task='recommend'"):
        pglite.train(pglite.load_graph(table), task="recommend", dim=4)
    assert pglite.train(pglite.load_graph(table, task="recommend"), dim=4).report["input"]["edges"] == 3
