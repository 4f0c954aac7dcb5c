"""The options as keywords, for type checkers and editors. scripts/make_keywords.py writes this file."""

from collections.abc import Iterable
from os import PathLike
from typing import Literal, TypedDict

from pglite.model.model import Model
from pglite.sources import Source


class InputKeywords(TypedDict, total=False):
    task: Literal["recommend", "similarity"]
    directed: bool
    weighted: bool
    id_type: Literal["auto", "int", "string"]
    delimiter: str | None
    header: bool | None
    columns: str | Iterable[object] | None
    types: str | Iterable[object] | None
    time_column: str | None
    relation_column: str | None
    min_weight: float | None
    encoding: str
    nodes: Source | None
    node_id_column: str | None
    nodes_type: str | None
    missing_nodes: Literal["create", "drop", "fail"]
    float_features: str | Iterable[object] | None
    split_slots: str | Iterable[object] | None
    max_slot_values: int | None
    max_bad_rows: int
    bad_rows: str | PathLike[str] | None
    threads: int | None


class ValidateKeywords(InputKeywords, total=False):
    strict: bool
    dim: int
    memory: float | None
    slots: str | Iterable[object] | None
    output_types: str | Iterable[object] | None
    output_nodes: str | PathLike[str] | None
    warm_start: str | PathLike[str] | Model | None
    holdout: float
    holdout_by: str | None
    start_nodes: str | PathLike[str] | None
    precision: Literal[16, 32]


class TrainKeywords(ValidateKeywords, total=False):
    seed: int
    shards: int
    feature_mix: str | Iterable[object]
    slot_pool: Literal["softsign", "sqrt"]
    slot_optimizer: Literal["adagrad", "adagrad_v2", "adam", "sgd", "shared_adam", "std_adagrad"]
    slot_lr: float
    overwrite: bool
    resume: bool
    checkpoint_seconds: float | None
    expire_after: int | None
    holdout_seed: int
    gate: bool
    min_auc: float | None
    min_lift: float | None
    max_drift: float | None
    max_shrink: float | None
    max_collapse: float | None
    walks: int | None
    walk_length: int | None
    window: int
    p: float
    q: float
    metapaths: str | Iterable[object] | None
    exclude_pairs: str | Iterable[object] | None
    epochs: int
    max_walks: int | None
    loss: Literal["hinge", "nce", "sigmoid"]
    margin: float
    temperature: float
    simgcl: bool
    negatives: int
    softsign: bool
    optimizer: Literal["adagrad", "adagrad_v2", "adam", "sgd", "shared_adam", "std_adagrad"]
    lr: float | None
    init_range: float | None
    clip: float | None
    id_dropout: float
    smooth: int | None
    smoothing: Literal["plain", "rounds"] | None
    dump_walks: bool
    negative_power: float
    shared_table: bool
    weight_decay: float
    slot_weight: float | None
    device: Literal["cpu", "cuda"]
    gpu_memory: float | None
    workers: int | None
    ray_address: str | None
    gnn: Literal["gat", "gin", "lightgcn", "sage_bow", "sage_max", "sage_mean", "transformer"] | None
    fanouts: str | Iterable[object]
    export_fanouts: str | Iterable[object] | None
    gnn_alpha: float
    degree_norm: bool
    gnn_activation: Literal["elu", "gelu", "leaky_relu", "none", "relu", "sigmoid", "softsign", "tanh"]
    hcl: bool
    dense_lr: float
