"""The options of random walks."""

from typing import Annotated

from pglite.options.declaration import Option, Trait
from pglite.options.run import RunOptions

DEEPWALK_WALKS = {"walks": 10, "walk_length": 80}

_SHAPES = Trait.ON_TRAINING
_STEERS = Trait.ON_TRAINING | Trait.STEERS


class WalkOptions(RunOptions, frozen=True, kw_only=True):
    walks: Annotated[int, Option("Walks from each node in each epoch. Chosen if not given.", (1, 1_000_000), _SHAPES)]
    walk_length: Annotated[
        int, Option("Nodes in a walk, its start included. Chosen if not given.", (2, 10_000), _SHAPES)
    ]
    window: Annotated[
        int, Option("Greatest distance from a node to its contexts.", (1, 256), _SHAPES | Trait.OBJECTIVE)
    ] = 10
    p: Annotated[
        float, Option("node2vec's p: above 1, walks turn back less.", (1e-6, 1e6), _STEERS, suits="metapaths")
    ] = 1.0
    q: Annotated[
        float, Option("node2vec's q: above 1, walks stay closer.", (1e-6, 1e6), _STEERS, suits="metapaths")
    ] = 1.0
    metapaths: Annotated[
        str | None,
        Option("Walk only along these, as in user-item-user,user-[follows]-user.", traits=_STEERS | Trait.LIST),
    ] = None
    exclude_pairs: Annotated[
        str | None, Option("CENTRE-CONTEXT,... Pairs of node types that are not trained.", traits=_STEERS | Trait.LIST)
    ] = None
    start_nodes: Annotated[
        str | None,
        Option(
            "A node file. Only its nodes start walks.", traits=_STEERS | Trait.PATH | Trait.VALIDATES | Trait.ON_EDGES
        ),
    ] = None
    epochs: Annotated[int, Option("Sets of fresh walks. With 0, a warm start only exports.", (0, 100_000))] = 1
    max_walks: Annotated[
        int | None, Option("End each epoch after N walks.", (1, 10**13), _SHAPES | Trait.OBJECTIVE)
    ] = None

    def idle(self) -> dict[str, str]:
        reason = "cannot be used with --metapaths, which decide each step's type"
        return super().idle() | ({} if self.metapaths is None else {"p": reason, "q": reason})
