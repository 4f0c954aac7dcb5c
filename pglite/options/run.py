"""The options that every method takes. A method's own are in a subclass of RunOptions, beside its code."""

from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import msgspec
import numpy as np

from pglite.errors import ConfigError
from pglite.options.declaration import Option, Trait, refusal
from pglite.options.inputs import InputOptions

Optimizer: TypeAlias = Literal["sgd", "adagrad", "adagrad_v2", "std_adagrad", "adam", "shared_adam"]

_SEEDS = (0, 2**63 - 1)
_NAMES_DATA = Trait.VALIDATES | Trait.ON_EDGES
_THIS_RUN = Trait.ONE_RUN | Trait.NEUTRAL


class TableSettings(NamedTuple):
    """How the rows of one role start and are stepped."""

    optimizer: str = "sgd"
    lr: float = 0.025
    init_range: float | None = None
    clip: float | None = None
    precision: int = 32


class RunOptions(InputOptions, frozen=True, kw_only=True):
    strict: Annotated[bool, Option("Fail on warnings too.", traits=Trait.VALIDATES)] = False
    dim: Annotated[int, Option("Numbers in each embedding.", (1, 1024), Trait.VALIDATES | Trait.FIXED)] = 128
    seed: Annotated[int, Option("Seed of walks, negatives and first values.", _SEEDS)] = 0
    shards: Annotated[int, Option("Shards of each table.", (1, 4096), Trait.NEUTRAL)] = 1

    slots: Annotated[
        str | None,
        Option("NAME,... The features to use. If not given, all but labels.", traits=_NAMES_DATA | Trait.LIST),
    ] = None
    feature_mix: Annotated[
        str, Option("auto, off, or the weights OWN,NEIGHBORS,EDGES of features and edges.", traits=Trait.LIST)
    ] = "auto"
    slot_pool: Annotated[
        Literal["sqrt", "softsign"],
        Option(
            "Sum a node's slot rows over the root of their count, or add each slot's softsign.",
            traits=Trait.ON_SLOTS | Trait.FIXED,
        ),
    ] = "sqrt"
    slot_optimizer: Annotated[
        Optimizer, Option("How the rows of slots are updated.", traits=Trait.ON_SLOTS | Trait.FIXED)
    ] = "adagrad_v2"
    slot_lr: Annotated[
        float,
        Option("The first learning rate of slots.", (0, 1e6), Trait.ON_SLOTS | Trait.ON_TRAINING, is_positive=True),
    ] = 0.02

    output_types: Annotated[
        str | None, Option("TYPE,... Export only the nodes of these types.", traits=_NAMES_DATA | Trait.LIST)
    ] = None
    output_nodes: Annotated[
        str | None, Option("A node file. Export only its nodes.", traits=_NAMES_DATA | Trait.PATH)
    ] = None
    overwrite: Annotated[
        bool, Option("Replace the model in the output folder.", traits=_THIS_RUN | Trait.ON_OUTPUT)
    ] = False
    resume: Annotated[
        bool, Option("Go on from the output folder's checkpoint, if it has one.", traits=_THIS_RUN | Trait.ON_OUTPUT)
    ] = False
    checkpoint_seconds: Annotated[
        float | None,
        Option(
            "Time between checkpoints within an epoch. If not given, 300, or more for huge tables.",
            (0, 1e9),
            Trait.NEUTRAL | Trait.ON_OUTPUT,
            is_positive=True,
        ),
    ] = None

    warm_start: Annotated[
        str | None,
        Option(
            "The output folder of an earlier run, to go on from. Its options hold unless given; --no-NAME drops one.",
            traits=Trait.VALIDATES | Trait.PATH | Trait.ONE_RUN,
        ),
    ] = None
    expire_after: Annotated[
        int | None,
        Option("Carry a node or slot value that the input lacks through N runs.", (0, 1_000_000), needs="warm_start"),
    ] = None
    holdout: Annotated[
        float, Option("The share of edges to keep from training, and score the model on.", (0, 0.5), _NAMES_DATA)
    ] = 0.0
    holdout_by: Annotated[
        str | None,
        Option("A column of times. Hold out each source's latest edges.", traits=_NAMES_DATA, needs="holdout"),
    ] = None
    holdout_seed: Annotated[int, Option("Seed of the choice of held-out edges.", _SEEDS, needs="holdout")] = 0

    gate: Annotated[
        bool,
        Option("Hold a warm start to the default limits, beside the given ones.", traits=_THIS_RUN, needs="warm_start"),
    ] = True
    min_auc: Annotated[float | None, Option("Gate: the lowest AUC on the held-out edges.", (0, 1), needs="holdout")] = (
        None
    )
    min_lift: Annotated[
        float | None,
        Option("Gate: the lowest held-out recall, over popularity's.", (0, 1e6), is_positive=True, needs="holdout"),
    ] = None
    max_drift: Annotated[
        float | None,
        Option("Gate: the most that 1 - the mean cosine of old and new vectors may be.", (0, 2), needs="warm_start"),
    ] = None
    max_shrink: Annotated[
        float | None, Option("Gate: the largest share of a type's nodes or edges, or of a slot, to lose.", (0, 1))
    ] = None
    max_collapse: Annotated[
        float | None, Option("Gate: the highest mean absolute cosine between nodes. In a gated run, 0.99.", (0, 1))
    ] = None

    def __post_init__(self) -> None:
        if self.warm_start == "":
            raise ConfigError("expected a path, found an empty string", subject="--warm-start")
        super().__post_init__()
        if self.time_column == "none" and self.holdout_by is not None:
            raise ConfigError("--holdout-by needs times, so it cannot be used with --time-column none")
        if self.mix_weights() is not None and not self.fuses_features:
            raise ConfigError("--feature-mix takes only auto or off without smoothing, which --smooth sets for walks")

    @property
    def trains(self) -> bool:
        return True

    @property
    def fuses_features(self) -> bool:
        """Whether features are fused with the finished vectors, which lets slots do without training."""
        return False

    @property
    def node_roles(self) -> list[str]:
        """The roles in which a node has a row."""
        return ["center"]

    def table_settings(self, role: str) -> TableSettings:
        return TableSettings(self.slot_optimizer, self.slot_lr) if role == "slot" else TableSettings()

    def rates(self) -> list[str]:
        """The options to lower if training diverges."""
        return ["slot_lr"]

    def in_use(self) -> dict[str, Any]:
        """The options that act, with the values that they have in the run."""
        idle = self.idle()
        return {name: value for name, value in msgspec.structs.asdict(self).items() if name not in idle}

    def mix_weights(self) -> tuple[float, float, float] | None:
        """The weights of own features, neighbours' features and edges, if --feature-mix gives them."""
        if self.feature_mix in ("auto", "off"):
            return None
        with suppress(ValueError):
            own, neighbors, edges = map(float, self.feature_mix.split(","))
            if min(own, neighbors, edges) >= 0 and 0 < own + neighbors + edges < np.inf:
                return own, neighbors, edges
        raise refusal("feature_mix", "auto, off, or three weights of 0 or more, as in 0.3,0.6,0.1", self.feature_mix)
