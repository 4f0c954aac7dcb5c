"""The options as keywords, for type checkers and editors. scripts/make_keywords.py writes this file."""

from collections.abc import Iterable
from os import PathLike
from typing import Literal, TypedDict

from pglite.model.model import Model
from pglite.sources import Source


class InputKeywords(TypedDict, total=False):
    task: Literal["recommend", "similarity"]
    """similarity places like nodes close together; recommend ranks each node's likely edges."""
    directed: bool
    """Walk each edge from source to target only."""
    weighted: bool
    """Read a weight for each edge."""
    id_type: Literal["auto", "int", "string"]
    """Ids are uint64 or text; auto goes by the first rows."""
    delimiter: str | None
    """tab, semicolon, comma, pipe, space, :: or one character. Guessed if not given."""
    header: bool | None
    """Whether each file starts with column names. Guessed if not given."""
    columns: str | Iterable[object] | None
    """SOURCE,TARGET[,WEIGHT], by name or by position from 1."""
    types: str | Iterable[object] | None
    """SOURCE_TYPE,TARGET_TYPE. With user,item, user 1 is not item 1."""
    time_column: str | None
    """The column of the edges' times, or none. Guessed if not given."""
    relation_column: str | None
    """The column of the edges' relations, or none. Guessed if not given."""
    min_weight: float | None
    """A row with a lower rating or weight is seen but not liked."""
    encoding: str
    """The text encoding of the files."""
    nodes: Source | None
    """A node file: lines of type, id and slots, or a table with a header."""
    node_id_column: str | None
    """The name of a node table's id column. Guessed if not given."""
    nodes_type: str | None
    """The type of all nodes in a node table. Guessed if the table names none."""
    missing_nodes: Literal["create", "drop", "fail"]
    """What to do about an edge end that the node file lacks."""
    float_features: str | Iterable[object] | None
    """NAME:WIDTH,... Slots that hold real numbers, or with width 0 keys."""
    split_slots: str | Iterable[object] | None
    """NAME,... Cut these slots' text at |, or with NAME:DELIMITER at that."""
    max_slot_values: int | None
    """Keep only a node's first N values in each slot, and count the rest."""
    max_bad_rows: int
    """Skip up to N bad rows, and write them with reasons to a file."""
    bad_rows: str | PathLike[str] | None
    """That file. If not given, bad_rows.tsv in the output or else the current folder."""
    threads: int | None
    """Threads. All usable cores if not given."""


class ValidateKeywords(InputKeywords, total=False):
    strict: bool
    """Fail on warnings too."""
    dim: int
    """Numbers in each embedding."""
    slots: str | Iterable[object] | None
    """NAME,... The features to use. If not given, all but labels."""
    output_types: str | Iterable[object] | None
    """TYPE,... Export only the nodes of these types."""
    output_nodes: str | PathLike[str] | None
    """A node file. Export only its nodes."""
    warm_start: str | PathLike[str] | Model | None
    """The output folder of an earlier run, to go on from. Its options hold unless given; --no-NAME drops one."""
    holdout: float
    """The share of edges to keep from training, and score the model on."""
    holdout_by: str | None
    """A column of times. Hold out each source's latest edges."""
    start_nodes: str | PathLike[str] | None
    """A node file. Only its nodes start walks."""
    precision: Literal[16, 32]
    """Bits in which a row's values are stored. Exports stay float32."""


class TrainKeywords(ValidateKeywords, total=False):
    seed: int
    """Seed of walks, negatives and first values."""
    shards: int
    """Shards of each table."""
    feature_mix: str | Iterable[object]
    """auto, off, or the weights OWN,NEIGHBORS,EDGES of features and edges."""
    slot_pool: Literal["softsign", "sqrt"]
    """Sum a node's slot rows over the root of their count, or add each slot's softsign."""
    slot_optimizer: Literal["adagrad", "adagrad_v2", "adam", "sgd", "shared_adam", "std_adagrad"]
    """How the rows of slots are updated."""
    slot_lr: float
    """The first learning rate of slots."""
    overwrite: bool
    """Replace the model in the output folder."""
    resume: bool
    """Go on from the output folder's checkpoint, if it has one."""
    checkpoint_seconds: float | None
    """Time between checkpoints within an epoch. If not given, 300, or more for huge tables."""
    expire_after: int | None
    """Carry a node or slot value that the input lacks through N runs."""
    holdout_seed: int
    """Seed of the choice of held-out edges."""
    gate: bool
    """Hold a warm start to the default limits, beside the given ones."""
    min_auc: float | None
    """Gate: the lowest AUC on the held-out edges."""
    min_lift: float | None
    """Gate: the lowest held-out recall, over popularity's."""
    max_drift: float | None
    """Gate: the most that 1 - the mean cosine of old and new vectors may be."""
    max_shrink: float | None
    """Gate: the largest share of a type's nodes or edges, or of a slot, to lose."""
    max_collapse: float | None
    """Gate: the highest mean absolute cosine between nodes. In a gated run, 0.99."""
    walks: int | None
    """Walks from each node in each epoch. Chosen if not given."""
    walk_length: int | None
    """Nodes in a walk, its start included. Chosen if not given."""
    window: int
    """Greatest distance from a node to its contexts."""
    p: float
    """node2vec's p: above 1, walks turn back less."""
    q: float
    """node2vec's q: above 1, walks stay closer."""
    metapaths: str | Iterable[object] | None
    """Walk only along these, as in user-item-user,user-[follows]-user."""
    exclude_pairs: str | Iterable[object] | None
    """CENTRE-CONTEXT,... Pairs of node types that are not trained."""
    epochs: int
    """Sets of fresh walks. With 0, a warm start only exports."""
    max_walks: int | None
    """End each epoch after N walks."""
    loss: Literal["hinge", "nce", "sigmoid"]
    """How a pair is set against its negatives."""
    margin: float
    """The margin of the hinge loss."""
    temperature: float
    """What nce, simgcl and hcl divide scores by."""
    simgcl: bool
    """Add a loss that tells a centre's noisy view from others."""
    negatives: int
    """Negative samples for each pair."""
    softsign: bool
    """Pass vectors through x / (1 + |x|) before scoring."""
    optimizer: Literal["adagrad", "adagrad_v2", "adam", "sgd", "shared_adam", "std_adagrad"]
    """How the rows of ids are updated."""
    lr: float | None
    """The first learning rate. Chosen if not given."""
    init_range: float | None
    """An id's first values are uniform within this."""
    clip: float | None
    """Hold every value of a row within this."""
    id_dropout: float
    """How often a centre with slots goes without its id's row."""
    smooth: int | None
    """Steps of averaging over neighbours, or 0. Chosen if not given."""
    smoothing: Literal["plain", "rounds"] | None
    """rounds whitens again every few steps. If not given, plain with --smooth, and else chosen."""
    dump_walks: bool
    """Write the walks to walks.parquet in the output folder."""
    negative_power: float
    """Negatives are drawn by degree to this power."""
    shared_table: bool
    """Give a node one vector as centre and as context."""
    weight_decay: float
    """The L2 penalty on a centre's row."""
    slot_weight: float | None
    """The weight of slots in a vector. If not given, 30, or 1 with --smooth 0."""
    device: Literal["cpu", "cuda"]
    """Where walks, training and smoothing run."""
    gpu_memory: float | None
    """The most GB of GPU memory to use. Larger tables stay on the host."""
    workers: int | None
    """Train on N Ray workers of --threads each, with at least as many shards."""
    ray_address: str | None
    """The Ray cluster to join, as HOST:PORT or auto. If not given, one is started."""
    gnn: Literal["gat", "gin", "lightgcn", "sage_bow", "sage_max", "sage_mean", "transformer"] | None
    """Encode each node with its sampled neighbours, by layers of this kind."""
    fanouts: str | Iterable[object]
    """N,... Neighbours to draw from each edge type, at each hop. A hop is a layer."""
    export_fanouts: str | Iterable[object] | None
    """N,... The same for the exported vectors. If not given, 100."""
    gnn_alpha: float
    """The share of a node's own input in the output of each layer."""
    degree_norm: bool
    """Divide messages by the roots of their two ends' degrees."""
    gnn_activation: Literal["elu", "gelu", "leaky_relu", "none", "relu", "sigmoid", "softsign", "tanh"]
    """The activation of sage_mean, sage_max, gin and gat."""
    hcl: bool
    """Add a loss that draws the inputs of sampled neighbours together."""
    dense_lr: float
    """Adam's learning rate for the layers' weights."""
