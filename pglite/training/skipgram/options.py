"""The options that only skip-gram has. They include where it runs, since no other trainer has a GPU or workers."""

import re
from typing import Any, Literal

from pglite.errors import ConfigError
from pglite.options.declaration import ABOVE_0, Trait, option, refusal
from pglite.options.run import TableSettings
from pglite.training.pairs.options import PairOptions

_PLACE = Trait.ONE_RUN | Trait.NEUTRAL
# Slot rows are short, so they need a large weight. Smoothing brings the graph's structure back in.
_SMOOTHED_SLOT_WEIGHT = 30.0


class SkipGramOptions(PairOptions):
    negative_power: float = option(
        0.75, "Negatives are drawn by degree to this power.", Trait.ON_TRAINING, within=(0, 2)
    )
    shared_table: bool = option(
        False, "Give a node one vector as centre and as context.", Trait.FIXED | Trait.OBJECTIVE
    )
    weight_decay: float = option(
        0.0, "The L2 penalty on a centre's row.", Trait.ON_TRAINING | Trait.OBJECTIVE, within=(0, 10)
    )
    slot_weight: float | None = option(
        None,
        "The weight of slots in a vector. If not given, 30, or 1 with --smooth 0.",
        Trait.ON_SLOTS,
        within=(0, 1000),
    )
    precision: Literal[32, 16] = option(
        32, "Bits in which a row's values are stored. Exports stay float32.", Trait.VALIDATES
    )
    device: Literal["cpu", "cuda"] = option("cpu", "Where walks, training and smoothing run.", _PLACE | Trait.IN_MEMORY)
    gpu_memory: float | None = option(
        None, "The most GB of GPU memory to use. Larger tables stay on the host.", _PLACE, within=(ABOVE_0, 1e6)
    )
    workers: int | None = option(
        None, "Divide the graph and the work among N Ray workers of --threads each.", _PLACE, within=(1, 4096)
    )
    ray_address: str | None = option(
        None, "The Ray cluster to join, as HOST:PORT or auto. If not given, one is started.", _PLACE, needs="workers"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.precision == 16 and self.device == "cuda":
            raise ConfigError("--precision 16 cannot be used with --device cuda, which trains rows of 32 bits only")
        if self.workers and self.memory is not None:
            raise ConfigError("--workers cannot run from disk, and so cannot be used with --memory")
        if self.ray_address is not None and not re.fullmatch(r"auto|[^/\s]+:[0-9]{1,5}", self.ray_address):
            raise refusal("ray_address", "HOST:PORT of the cluster's head, or auto", self.ray_address)

    @property
    def node_roles(self) -> list[str]:
        return ["center"] if self.shared_table else ["center", "context"]

    @property
    def weight_of_slots(self) -> float:
        usual = _SMOOTHED_SLOT_WEIGHT if self.smooth else 1.0
        return usual if self.slot_weight is None else self.slot_weight

    @property
    def keeps_first_loss(self) -> bool:
        return self.optimizer == "sgd" and self.init_range is None and self.loss == "sigmoid" and not self.simgcl

    def idle(self) -> dict[str, str]:
        has_one_gpu = self.device == "cuda" and not self.workers
        return super().idle() | ({} if has_one_gpu else {"gpu_memory": "needs --device cuda, without --workers"})

    def table_settings(self, role: str) -> TableSettings:
        # Slot rows are pooled and stepped in place, which needs floats.
        return super().table_settings(role)._replace(precision=32 if role == "slot" else self.precision)

    def in_use(self) -> dict[str, Any]:
        return super().in_use() | {"slot_weight": self.weight_of_slots}
