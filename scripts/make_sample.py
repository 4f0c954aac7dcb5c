"""Writes the sample graph in data/: users who buy items and follow each other, in six planted groups.

ratings.csv is a second graph with the same groups, in which the users like films. orders.csv is a shop's log, in which
order matters. triples.csv says which diseases each drug treats, and which it causes.

python scripts/make_sample.py [FOLDER]
"""

import random
import sys
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path

N_GROUPS = 6
N_USERS = 360
N_ITEMS = 240
FIRST_ITEM = 1001  # Users and items have different ids, so edges.tsv makes sense without types.
N_LIKES = 6400
FIRST_DAY = date(2024, 1, 1)
LOYALTY = 0.85  # This is the chance that a choice stays within the group.

N_DRUGS = 150
N_DISEASES = 120

N_CUSTOMERS = 400
N_MAKES = 12
N_DAYS = 180
DEPARTMENTS = {
    "camping": ("tent", "mat", "stove"),
    "photo": ("camera", "card", "bag"),
    "garden": ("seeds", "pot", "shears"),
    "cycling": ("bike", "lock", "lamp"),
}

CONFIG = """\
edges:
  - {name: buys, source: user, target: item, path: buys.tsv}
  - {name: follows, source: user, target: user, path: follows.tsv}
nodes: nodes.tsv
float_features: price:1
"""


def sample_files(seed: int = 0) -> dict[str, str]:
    rng = random.Random(seed)  # Only random() is used, which is the same in every Python version.
    users = range(1, N_USERS + 1)
    items = range(FIRST_ITEM, FIRST_ITEM + N_ITEMS)

    def pick(choices: range, near: int) -> int:
        pool = [each for each in choices if each % N_GROUPS == near % N_GROUPS] if rng.random() < LOYALTY else choices
        return pool[int(len(pool) * rng.random() ** 1.5)]  # Early choices are popular.

    def links(targets: range, n_each: int) -> str:
        pairs = {(user, pick(targets, user)) for user in users for _ in range(n_each)}
        return "".join(f"{source}\t{target}\n" for source, target in sorted(pairs) if source != target)

    def tags(item: int) -> str:
        return ",".join(map(str, sorted({pick(range(60), item) for _ in range(3)})))

    buys = links(items, 8)
    follows = links(users, 2)
    nodes = [f"user\t{user}\tregion:{pick(range(12), user)}\n" for user in users]
    nodes += [f"item\t{item}\ttags:{tags(item)}\tprice:{5 + 95 * rng.random():.2f}\n" for item in items]
    # A film's row is the first time that a user drew it, so no pair repeats.
    first_days: dict[tuple[int, int], date] = {}
    for draw in range(N_LIKES):
        user = users[int(N_USERS * rng.random())]
        first_days.setdefault((user, pick(range(1, N_ITEMS + 1), user)), FIRST_DAY + timedelta(draw // 100))
    ratings = [f"{user},{film},{day}\n" for (user, film), day in first_days.items()]
    return {
        "edges.tsv": buys + follows,
        "buys.tsv": buys,
        "follows.tsv": follows,
        "nodes.tsv": "".join(nodes),
        "labels.tsv": "".join(f"{node}\t{node % N_GROUPS}\n" for node in (*users, *items)),
        "ratings.csv": "user_id,film_id,date\n" + "".join(ratings),
        "config.yaml": CONFIG,
        **shop_files(rng),
        "triples.csv": "head,relation,tail\n" + "".join(triple_rows(pick)),
    }


def triple_rows(pick: Callable[[range, int], int]) -> list[str]:
    """A drug mostly treats the diseases of its group, and causes those of the next."""
    drawn = {
        (drug, relation, pick(range(N_DISEASES), drug + shift))
        for drug in range(N_DRUGS)
        for shift, relation in enumerate(("treats", "causes"))
        for _ in range(6)
    }
    return [f"drug-{drug},{relation},disease-{disease}\n" for drug, relation, disease in sorted(drawn)]


def shop_files(rng: random.Random) -> dict[str, str]:
    """A customer mostly buys a department's goods of one make in turn, and now and then its own coffee."""
    makes = range(1, N_MAKES + 1)
    products = [f"{good}-{make},{name}\n" for name, goods in DEPARTMENTS.items() for good in goods for make in makes]
    products += [f"coffee-{make},food\n" for make in makes]
    orders = []
    for customer in range(1, N_CUSTOMERS + 1):
        bought = []
        for _ in range(4):
            goods = list(DEPARTMENTS.values())[int(len(DEPARTMENTS) * rng.random())]
            make = 1 + int(N_MAKES * rng.random())
            bought += [f"{good}-{make}" for good in goods if rng.random() < LOYALTY]
        bought = bought[: len(bought) - int(3 * rng.random())]
        days = sorted(int(N_DAYS * rng.random()) for _ in bought)
        orders += [(day, customer, product) for day, product in zip(days, bought, strict=True)]
        orders += [(int(N_DAYS * rng.random()), customer, f"coffee-{1 + customer % N_MAKES}") for _ in range(3)]
    rows = [f"{customer},{product},{FIRST_DAY + timedelta(day)}\n" for day, customer, product in sorted(set(orders))]
    return {
        "orders.csv": "customer,product,date\n" + "".join(rows),
        "products.csv": "product,department\n" + "".join(products),
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "data"
    folder.mkdir(exist_ok=True)
    for name, text in sample_files().items():
        (folder / name).write_text(text)
