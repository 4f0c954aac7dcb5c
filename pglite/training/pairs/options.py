"""The options of learning from the pairs of walks."""

from typing import Any, Literal

from pglite.errors import ConfigError
from pglite.graph.walking.walk_options import WalkOptions
from pglite.options.declaration import ABOVE_0, NO_DEFAULT, Trait, option
from pglite.options.run import Optimizer, TableSettings

_LOSS = Trait.ON_TRAINING | Trait.OBJECTIVE
_ROWS = Trait.FIXED | Trait.OBJECTIVE


class PairOptions(WalkOptions):
    loss: Literal["sigmoid", "nce", "hinge"] = option("sigmoid", "How a pair is set against its negatives.", _LOSS)
    # The next two defaults are those of PGLBox.
    margin: float = option(2.0, "The margin of the hinge loss.", Trait.ON_TRAINING, within=(ABOVE_0, 1e6), suits="loss")
    temperature: float = option(
        0.2, "What nce, simgcl and hcl divide scores by.", Trait.ON_TRAINING, within=(1e-3, 1e3), suits="loss"
    )
    simgcl: bool = option(False, "Add a loss that tells a centre's noisy view from others.", _LOSS)
    negatives: int = option(5, "Negative samples for each pair.", _LOSS, within=(1, 100))
    softsign: bool = option(False, "Pass vectors through x / (1 + |x|) before scoring.", _ROWS)
    optimizer: Optimizer = option("sgd", "How the rows of ids are updated.", _ROWS)
    lr: float = option(
        NO_DEFAULT,
        "The first learning rate. Chosen if not given.",
        Trait.ON_TRAINING | Trait.CHOSEN,
        within=(ABOVE_0, 1e6),
    )
    init_range: float | None = option(
        None, "An id's first values are uniform within this.", Trait.OBJECTIVE, within=(ABOVE_0, 10)
    )
    clip: float | None = option(None, "Hold every value of a row within this.", within=(1e-6, 1e6))
    id_dropout: float = option(
        0.5,
        "How often a centre with slots goes without its id's row.",
        Trait.ON_SLOTS | Trait.ON_TRAINING,
        within=(0, 1),
    )
    smooth: int = option(
        NO_DEFAULT, "Steps of averaging over neighbours, or 0. Chosen if not given.", Trait.CHOSEN, within=(0, 1000)
    )
    smoothing: Literal["rounds", "plain"] | None = option(
        None,
        "rounds whitens again every few steps. If not given, plain with --smooth, and else chosen.",
        needs="smooth",
    )
    dump_walks: bool = option(
        False, "Write the walks to walks.parquet in the output folder.", Trait.ON_OUTPUT | Trait.IN_MEMORY
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.epochs and self.warm_start is None:
            raise ConfigError("--epochs 0 needs --warm-start, the model to export from")

    @property
    def trains(self) -> bool:
        return self.epochs > 0

    @property
    def fuses_features(self) -> bool:
        return self.smooth > 0

    @property
    def keeps_first_loss(self) -> bool:
        """Whether a sound run is known to stay near its first loss. If not, it fails on NaN alone."""
        return False

    def idle(self) -> dict[str, str]:
        idle = super().idle()
        if self.loss != "hinge":
            idle["margin"] = "needs --loss hinge"
        if self.loss != "nce" and not self.simgcl:
            idle["temperature"] = "needs --loss nce or --simgcl"
        if not self.epochs:
            idle["dump_walks"] = "cannot be used with --epochs 0, which makes no walks"
        return idle

    def table_settings(self, role: str) -> TableSettings:
        if role == "slot":
            return TableSettings(self.slot_optimizer, self.slot_lr, clip=self.clip)
        # Contexts start at zero, as in word2vec.
        return TableSettings(self.optimizer, self.lr, self.init_range if role == "center" else 0, self.clip)

    def rates(self) -> list[str]:
        return ["lr", *(name for name in super().rates() if name in self.changed(Trait.ON_SLOTS))]

    def in_use(self) -> dict[str, Any]:
        return super().in_use() | ({"smoothing": self.smoothing or "plain"} if self.smooth else {})
