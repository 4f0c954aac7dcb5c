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
    """SOURCE,TARGET or SOURCE,TARGET,WEIGHT, by name or by position from 1."""
    types: str | Iterable[object] | None
    """SOURCE_TYPE,TARGET_TYPE, as in user,item. Then user 1 and item 1 are two nodes."""
    time_column: str | None
    """The column of the edges' times, or none. Guessed if not given."""
    relation_column: str | None
    """The column of the edges' relations, or none. Guessed if not given."""
    min_weight: float | None
    """A row whose rating or weight is below this is seen but not liked, and makes no edge."""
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
    """NAME:WIDTH,... Slots that hold real numbers, or with width 0 keys. Others are guessed."""
    split_slots: str | Iterable[object] | None
    """NAME,... Cut these slots' text into values at |, or with NAME:DELIMITER at that."""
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
    precision: Literal[16, 32]
    """Bits in which each value of a row is stored. Exports stay float32."""
    slots: str | Iterable[object] | None
    """NAME,... The slots and float features to use. If not given, all but labels."""
    start_nodes: str | PathLike[str] | None
    """A node file. Only its nodes start walks."""
    output_types: str | Iterable[object] | None
    """TYPE,... Export only the nodes of these types."""
    output_nodes: str | PathLike[str] | None
    """A node file. Export only its nodes."""
    warm_start: str | PathLike[str] | Model | None
    """The output folder of an earlier run, to go on from. Its options hold unless given; --no-NAME takes one back."""
    holdout: float
    """The share of edges to keep from training, and score the model on."""
    holdout_by: str | None
    """A column of times, by name or position. Hold out each source's latest edges."""


class TrainKeywords(ValidateKeywords, total=False):
    walks: int
    """Walks from each node in each epoch. Chosen from the graph if not given."""
    walk_length: int
    """Nodes in a walk, its start included. Chosen from the graph if not given."""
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
    """Sets of fresh walks. With 0, a warm start exports without training."""
    max_walks: int | None
    """End each epoch after N walks."""
    loss: Literal["hinge", "nce", "sigmoid"]
    """How a pair is set against its negatives."""
    margin: float
    """The margin of the hinge loss."""
    temperature: float
    """What nce, simgcl and hcl divide scores by."""
    simgcl: bool
    """Add a loss that tells a centre's noisy view from other views."""
    negatives: int
    """Negative samples for each pair."""
    negative_power: float
    """Negatives are drawn by degree to this power."""
    shared_table: bool
    """Give a node one vector as centre and as context."""
    softsign: bool
    """Pass vectors through x / (1 + |x|) before scoring."""
    optimizer: Literal["adagrad", "adagrad_v2", "adam", "sgd", "shared_adam", "std_adagrad"]
    """How the rows of ids are updated."""
    lr: float
    """Learning rate at the start; it falls linearly. Chosen with the walks if not given."""
    weight_decay: float
    """The L2 penalty on a node's row, each time that it is a centre."""
    init_range: float | None
    """An id's first values are uniform within this. If not given, rows start about 0.1 long."""
    clip: float | None
    """Hold every value of a row within this."""
    feature_mix: str | Iterable[object]
    """auto, off, or OWN,NEIGHBORS,EDGES: the weights of own features, neighbours' ones and edges."""
    slot_pool: Literal["softsign", "sqrt"]
    """Sum a node's slot rows over the root of their count, or add each slot's softsign."""
    slot_optimizer: Literal["adagrad", "adagrad_v2", "adam", "sgd", "shared_adam", "std_adagrad"]
    """How the rows of slots are updated."""
    slot_lr: float
    """Learning rate of slots at the start."""
    id_dropout: float
    """How often a centre that has slots goes without its id's row."""
    gnn: Literal["gat", "gin", "lightgcn", "sage_bow", "sage_max", "sage_mean", "transformer"] | None
    """Encode each node with its sampled neighbours, by layers of this kind."""
    fanouts: str | Iterable[object]
    """N,... Neighbours that a node draws from each edge type, at each hop. A hop is a layer."""
    export_fanouts: str | Iterable[object] | None
    """N,... The same for the exported vectors. If not given, 100 at each hop."""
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
    smooth: int
    """Steps of averaging over neighbours; 0 gives the raw vectors. Chosen if not given."""
    smoothing: Literal["plain", "rounds"] | None
    """rounds whitens again every few steps. If not given, plain with --smooth, and else chosen."""
    slot_weight: float | None
    """The weight of slots in the exported vector. If not given, 30, or 1 with --smooth 0."""
    dump_walks: bool
    """Write the walks to walks.parquet in the output folder."""
    seed: int
    """Seed of walks, negatives and first values."""
    shards: int
    """Shards of each table."""
    device: Literal["cpu", "cuda"]
    """Where walks, training and smoothing run."""
    gpu_memory: float | None
    """The most GB of GPU memory for arrays. Tables that do not fit stay in host memory."""
    workers: int | None
    """Train on N Ray workers of --threads each, with the tables in at least as many shards."""
    ray_address: str | None
    """The Ray cluster to join, as HOST:PORT or auto. If not given, one is started."""
    overwrite: bool
    """Replace the model in the output folder."""
    expire_after: int | None
    """Carry a node or slot value that the input lacks through N runs, then drop it."""
    resume: bool
    """Go on from the output folder's checkpoint, if it has one."""
    checkpoint_seconds: float | None
    """Time between checkpoints within an epoch. If not given, 300, or more for huge tables."""
    holdout_seed: int
    """Seed of the choice of held-out edges."""
    gate: bool
    """Hold a warm start to the default limits. With --no-gate only given limits count."""
    min_auc: float | None
    """Gate: the lowest AUC on the held-out edges."""
    min_lift: float | None
    """Gate: the lowest recall on the held-out edges, as a multiple of popularity's."""
    max_drift: float | None
    """Gate: the most that 1 - the mean cosine of old and new vectors may be. Default: from 0.5."""
    max_shrink: float | None
    """Gate: the largest share of a type's nodes or edges, or of a slot, to lose."""
    max_collapse: float | None
    """Gate: the highest mean absolute cosine between nodes. In a gated run, 0.99."""
