"""The options of learning from the pairs of walks."""

from typing import Annotated, Any, Literal

from pglite.errors import ConfigError
from pglite.graph.walk_options import WalkOptions
from pglite.options.declaration import Option, Trait
from pglite.options.run import Optimizer, TableSettings

_LOSS = Trait.ON_TRAINING | Trait.OBJECTIVE
_ROWS = Trait.FIXED | Trait.OBJECTIVE


class PairOptions(WalkOptions, frozen=True, kw_only=True):
    loss: Annotated[
        Literal["sigmoid", "nce", "hinge"], Option("How a pair is set against its negatives.", traits=_LOSS)
    ] = "sigmoid"
    # The next two defaults are those of PGLBox.
    margin: Annotated[
        float, Option("The margin of the hinge loss.", (0, 1e6), Trait.ON_TRAINING, is_positive=True, suits="loss")
    ] = 2.0
    temperature: Annotated[
        float, Option("What nce, simgcl and hcl divide scores by.", (1e-3, 1e3), Trait.ON_TRAINING, suits="loss")
    ] = 0.2
    simgcl: Annotated[bool, Option("Add a loss that tells a centre's noisy view from others.", traits=_LOSS)] = False
    negatives: Annotated[int, Option("Negative samples for each pair.", (1, 100), _LOSS)] = 5
    softsign: Annotated[bool, Option("Pass vectors through x / (1 + |x|) before scoring.", traits=_ROWS)] = False
    optimizer: Annotated[Optimizer, Option("How the rows of ids are updated.", traits=_ROWS)] = "sgd"
    lr: Annotated[
        float, Option("The first learning rate. Chosen if not given.", (0, 1e6), Trait.ON_TRAINING, is_positive=True)
    ]
    init_range: Annotated[
        float | None,
        Option("An id's first values are uniform within this.", (0, 10), Trait.OBJECTIVE, is_positive=True),
    ] = None
    clip: Annotated[float | None, Option("Hold every value of a row within this.", (1e-6, 1e6))] = None
    id_dropout: Annotated[
        float,
        Option("How often a centre with slots goes without its id's row.", (0, 1), Trait.ON_SLOTS | Trait.ON_TRAINING),
    ] = 0.5
    smooth: Annotated[int, Option("Steps of averaging over neighbours, or 0. Chosen if not given.", (0, 1000))]
    smoothing: Annotated[
        Literal["rounds", "plain"] | None,
        Option(
            "rounds whitens again every few steps. If not given, plain with --smooth, and else chosen.", needs="smooth"
        ),
    ] = None
    dump_walks: Annotated[
        bool, Option("Write the walks to walks.parquet in the output folder.", traits=Trait.ON_OUTPUT)
    ] = False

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
