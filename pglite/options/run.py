"""The options that every method takes. A method's own are in a subclass of RunOptions, beside its code."""

from contextlib import suppress
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from pglite.errors import ConfigError
from pglite.options.declaration import ABOVE_0, Trait, option, refusal
from pglite.options.inputs import InputOptions

Optimizer: TypeAlias = Literal["sgd", "adagrad", "adagrad_v2", "std_adagrad", "adam", "shared_adam"]

# A recommender that learns from times gives each target a row in these roles too.
HISTORY_ROLES = ("past", "next")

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


class RunOptions(InputOptions):
    strict: bool = option(False, "Fail on warnings too.", Trait.VALIDATES)
    dim: int = option(128, "Numbers in each embedding.", Trait.VALIDATES | Trait.FIXED, within=(1, 1024))
    seed: int = option(0, "Seed of walks, negatives and first values.", within=_SEEDS)
    shards: int = option(1, "Shards of each table.", Trait.NEUTRAL, within=(1, 4096))
    memory: float | None = option(
        None,
        "The most GB of memory to take. What does not fit goes on from disk. If not given, what is free.",
        Trait.VALIDATES | Trait.NEUTRAL | Trait.ON_OUTPUT,
        within=(ABOVE_0, 1e6),
    )

    slots: str | None = option(
        None, "NAME,... The features to use. If not given, all but labels.", _NAMES_DATA | Trait.LIST
    )
    feature_mix: str = option(
        "auto", "auto, off, or the weights OWN,NEIGHBORS,EDGES of features and edges.", Trait.LIST
    )
    slot_pool: Literal["sqrt", "softsign"] = option(
        "sqrt",
        "Sum a node's slot rows over the root of their count, or add each slot's softsign.",
        Trait.ON_SLOTS | Trait.FIXED,
    )
    slot_optimizer: Optimizer = option("adagrad_v2", "How the rows of slots are updated.", Trait.ON_SLOTS | Trait.FIXED)
    slot_lr: float = option(
        0.02, "The first learning rate of slots.", Trait.ON_SLOTS | Trait.ON_TRAINING, within=(ABOVE_0, 1e6)
    )

    output_types: str | None = option(
        None, "TYPE,... Export only the nodes of these types.", _NAMES_DATA | Trait.LIST | Trait.IN_MEMORY
    )
    output_nodes: str | None = option(
        None, "A node file. Export only its nodes.", _NAMES_DATA | Trait.PATH | Trait.IN_MEMORY
    )
    overwrite: bool = option(False, "Replace the model in the output folder.", _THIS_RUN | Trait.ON_OUTPUT)
    resume: bool = option(
        False, "Go on from the output folder's checkpoint, if it has one.", _THIS_RUN | Trait.ON_OUTPUT
    )
    checkpoint_seconds: float | None = option(
        None,
        "Time between checkpoints within an epoch. If not given, 300, or more for huge tables.",
        Trait.NEUTRAL | Trait.ON_OUTPUT,
        within=(ABOVE_0, 1e9),
    )

    warm_start: str | None = option(
        None,
        "The output folder of an earlier run, to go on from. Its options hold unless given; --no-NAME drops one.",
        Trait.VALIDATES | Trait.PATH | Trait.ONE_RUN,
    )
    expire_after: int | None = option(
        None,
        "Carry a node or slot value that the input lacks through N runs.",
        within=(0, 1_000_000),
        needs="warm_start",
    )
    holdout: float = option(
        0.0,
        "The share of edges to keep from training, and score the model on.",
        _NAMES_DATA | Trait.IN_MEMORY,
        within=(0, 0.5),
    )
    holdout_by: str | None = option(
        None,
        "A column of times. Hold out the latest edges, as --task recommend does by itself.",
        _NAMES_DATA,
        needs="holdout",
    )
    holdout_seed: int = option(0, "Seed of the choice of held-out edges.", within=_SEEDS, needs="holdout")

    gate: bool = option(
        True, "Hold a warm start to the default limits, beside the given ones.", _THIS_RUN, needs="warm_start"
    )
    min_auc: float | None = option(None, "Gate: the lowest AUC on the held-out edges.", within=(0, 1), needs="holdout")
    min_lift: float | None = option(
        None,
        "Gate: the lowest held-out recall, over that of popularity, or of recent popularity if stronger.",
        within=(ABOVE_0, 1e6),
        needs="holdout",
    )
    max_drift: float | None = option(
        None,
        "Gate: the most that 1 - the mean cosine of old and new vectors may be.",
        within=(0, 2),
        needs="warm_start",
    )
    max_shrink: float | None = option(
        None, "Gate: the largest share of a type's nodes or edges, or of a slot, to lose.", within=(0, 1)
    )
    max_collapse: float | None = option(
        None, "Gate: the highest mean absolute cosine between nodes. In a gated run, 0.99.", within=(0, 1)
    )

    def __post_init__(self) -> None:
        if self.warm_start == "":
            raise ConfigError("expected a path, found an empty string", subject="--warm-start")
        super().__post_init__()
        if self.time_column == "none" and self.holdout_by is not None:
            raise ConfigError("--holdout-by needs times, so it cannot be used with --time-column none")
        if self.mix_weights() is not None and not self.fuses_features:
            raise ConfigError("--feature-mix takes only auto or off here, since its weights are for smoothed vectors")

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
        if role in HISTORY_ROLES:
            return TableSettings("adagrad", init_range=self.dim**-0.5)
        return TableSettings(self.slot_optimizer, self.slot_lr) if role == "slot" else TableSettings()

    def rates(self) -> list[str]:
        """The options to lower if training diverges."""
        return ["slot_lr"]

    def in_use(self) -> dict[str, Any]:
        """The options that act, with the values that they have in the run."""
        idle = self.idle()
        return {name: value for name, value in vars(self).items() if name not in idle}

    def mix_weights(self) -> tuple[float, float, float] | None:
        """The weights of own features, neighbours' features and edges, if --feature-mix gives them."""
        if self.feature_mix in ("auto", "off"):
            return None
        with suppress(ValueError):
            own, neighbors, edges = map(float, self.feature_mix.split(","))
            if min(own, neighbors, edges) >= 0 and 0 < own + neighbors + edges < np.inf:
                return own, neighbors, edges
        raise refusal("feature_mix", "auto, off, or three weights of 0 or more, as in 0.3,0.6,0.1", self.feature_mix)
