"""What a model stores about its GNN, beside the weights."""

from collections.abc import Sequence

import msgspec

from pglite.training.gnn.options import GnnOptions


class Relation(msgspec.Struct, frozen=True):
    """The edges of one name that lead from one node type to another. A layer aggregates each relation on its own."""

    name: str
    source: str
    target: str
    directed: bool


class GnnRecipe(msgspec.Struct, frozen=True):
    layer: str
    fanouts: list[int]  # The first hop feeds the last layer.
    export_fanouts: list[int]
    alpha: float
    degree_norm: bool
    activation: str
    relations: list[Relation]  # Weights are named by a relation's place here, so a warm start only appends.

    @property
    def depth(self) -> int:
        return len(self.fanouts)


def gnn_recipe_of(options: GnnOptions, relations: Sequence[Relation]) -> GnnRecipe:
    fanouts, export_fanouts = options.hop_fanouts()
    return GnnRecipe(
        layer=options.gnn,
        fanouts=fanouts,
        export_fanouts=export_fanouts,
        alpha=options.gnn_alpha,
        degree_norm=options.degree_norm,
        activation=options.gnn_activation,
        relations=list(relations),
    )
