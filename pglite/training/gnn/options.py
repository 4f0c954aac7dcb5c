"""The options of GNNs."""

import re
from typing import Any, Literal

from pglite.options.declaration import ABOVE_0, NO_DEFAULT, Trait, option, refusal
from pglite.training.pairs.options import PairOptions

# These layers have no dense weights, so they need no PyTorch.
NATIVE_LAYERS = ("lightgcn", "sage_bow")
LAYERS_WITH_ACTIVATION = ("sage_mean", "sage_max", "gin", "gat")
ATTENTION_HEADS = 4

_EXPORT_FANOUT = 100
_MAX_FANOUT = 10_000
_MAX_LAYERS = 4


class GnnOptions(PairOptions):
    gnn: Literal["lightgcn", "sage_bow", "sage_mean", "sage_max", "gin", "gat", "transformer"] = option(
        NO_DEFAULT, "Encode each node with its sampled neighbours, by layers of this kind."
    )
    fanouts: str = option(
        "10", "N,... Neighbours to draw from each edge type, at each hop. A hop is a layer.", Trait.LIST
    )
    export_fanouts: str | None = option(
        None, "N,... The same for the exported vectors. If not given, 100.", Trait.LIST, suits="fanouts"
    )
    gnn_alpha: float = option(
        0.5, "The share of a node's own input in the output of each layer.", Trait.FIXED, within=(0, 1)
    )
    degree_norm: bool = option(False, "Divide messages by the roots of their two ends' degrees.", Trait.FIXED)
    gnn_activation: Literal["relu", "leaky_relu", "elu", "gelu", "tanh", "sigmoid", "softsign", "none"] = option(
        "relu", "The activation of sage_mean, sage_max, gin and gat.", Trait.FIXED
    )
    hcl: bool = option(False, "Add a loss that draws the inputs of sampled neighbours together.", Trait.ON_TRAINING)
    dense_lr: float = option(
        0.001, "Adam's learning rate for the layers' weights.", Trait.ON_TRAINING, within=(ABOVE_0, 10)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gnn == "transformer" and self.dim % ATTENTION_HEADS:
            raise refusal("dim", f"a multiple of {ATTENTION_HEADS}, the heads of --gnn transformer", self.dim)
        trained, exported = self.hop_fanouts()
        if len(exported) != len(trained):
            raise refusal("export_fanouts", f"as many numbers as --fanouts has ({len(trained)})", self.export_fanouts)

    def idle(self) -> dict[str, str]:
        idle = super().idle()
        layer = f"cannot be used with --gnn {self.gnn}"
        if self.hcl:
            idle.pop("temperature", None)
        if self.gnn.startswith("sage_"):
            idle["degree_norm"] = f"{layer}, which takes no sum over neighbours"
        if self.gnn not in LAYERS_WITH_ACTIVATION:
            idle["gnn_activation"] = f"{layer}, which has no activation"
        if self.gnn in NATIVE_LAYERS:
            idle["dense_lr"] = f"{layer}, which has no dense weights"
        return idle

    def rates(self) -> list[str]:
        return super().rates() if self.gnn in NATIVE_LAYERS else [*super().rates(), "dense_lr"]

    def in_use(self) -> dict[str, Any]:
        return super().in_use() | {"export_fanouts": ",".join(map(str, self.hop_fanouts()[1]))}

    def hop_fanouts(self) -> tuple[list[int], list[int]]:
        """The fanout of each hop, in training and in export."""
        trained = _fanouts("fanouts", self.fanouts)
        if self.export_fanouts is None:
            return trained, [max(fanout, _EXPORT_FANOUT) for fanout in trained]
        return trained, _fanouts("export_fanouts", self.export_fanouts)


def _fanouts(name: str, text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    are_valid = all(re.fullmatch(r"[1-9][0-9]{0,4}", part) and int(part) <= _MAX_FANOUT for part in parts)
    if not are_valid or len(parts) > _MAX_LAYERS:
        raise refusal(name, f"up to {_MAX_LAYERS} whole numbers from 1 to {_MAX_FANOUT:,}, as in 10,5", text)
    return [int(part) for part in parts]
