"""The options of random walks."""

from pglite.options.declaration import NO_DEFAULT, Trait, option
from pglite.options.run import RunOptions

DEEPWALK_WALKS = {"walks": 10, "walk_length": 80}

_SHAPES = Trait.ON_TRAINING
_STEERS = Trait.ON_TRAINING | Trait.STEERS
_TURNS = _STEERS | Trait.IN_MEMORY  # These decide each step by more than the node that it leaves.


class WalkOptions(RunOptions):
    walks: int = option(
        NO_DEFAULT,
        "Walks from each node in each epoch. Chosen if not given.",
        _SHAPES | Trait.CHOSEN,
        within=(1, 1_000_000),
    )
    walk_length: int = option(
        NO_DEFAULT,
        "Nodes in a walk, its start included. Chosen if not given.",
        _SHAPES | Trait.CHOSEN,
        within=(2, 10_000),
    )
    window: int = option(
        10, "Greatest distance from a node to its contexts.", _SHAPES | Trait.OBJECTIVE, within=(1, 256)
    )
    p: float = option(
        1.0, "node2vec's p: above 1, walks turn back less.", _TURNS, within=(1e-6, 1e6), suits="metapaths"
    )
    q: float = option(1.0, "node2vec's q: above 1, walks stay closer.", _TURNS, within=(1e-6, 1e6), suits="metapaths")
    metapaths: str | None = option(
        None, "Walk only along these, as in user-item-user,user-[follows]-user.", _TURNS | Trait.LIST
    )
    exclude_pairs: str | None = option(
        None, "CENTRE-CONTEXT,... Pairs of node types that are not trained.", _STEERS | Trait.LIST
    )
    start_nodes: str | None = option(
        None, "A node file. Only its nodes start walks.", _STEERS | Trait.PATH | Trait.VALIDATES | Trait.ON_EDGES
    )
    epochs: int = option(1, "Sets of fresh walks. With 0, a warm start only exports.", within=(0, 100_000))
    max_walks: int | None = option(None, "End each epoch after N walks.", _SHAPES | Trait.OBJECTIVE, within=(1, 10**13))

    def idle(self) -> dict[str, str]:
        reason = "cannot be used with --metapaths, which decide each step's type"
        return super().idle() | ({} if self.metapaths is None else {"p": reason, "q": reason})
