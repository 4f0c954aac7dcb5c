"""Every option, declared once: its name, type, range, default and help. The flags are generated from these."""

import codecs
import difflib
import os
import re
import reprlib
import shlex
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, Self, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta

from pglite.errors import ConfigError, printable, quoted, without_secrets

# When the delimiter is guessed, these are tried in this order.
DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}
DOUBLE_COLON = b"\xff"  # The parsers take a delimiter as one byte, and this one stands for "::".
# A config or a call may give these options as lists, instead of as text with commas.
LISTS = (
    "columns",
    "types",
    "float_features",
    "split_slots",
    "metapaths",
    "exclude_pairs",
    "slots",
    "feature_mix",
    "output_types",
    "fanouts",
    "export_fanouts",
)
# In a config, these options are paths relative to the config's folder.
PATHS = ("bad_rows", "start_nodes", "output_nodes", "warm_start")

# Both defaults are those of PGLBox.
_MARGIN = 2.0
_TEMPERATURE = 0.2

# Where these options are not given, a run on walks chooses them from its graph.
CHOSEN = ("walks", "walk_length", "lr", "smooth", "smoothing")

# Each of these options has no effect without the one that it maps to.
NEEDS = {
    "smoothing": "smooth",
    "expire_after": "warm_start",
    "max_drift": "warm_start",
    "min_auc": "holdout",
    "min_lift": "holdout",
    "holdout_by": "holdout",
    "holdout_seed": "holdout",
    "ray_address": "workers",
    "fanouts": "gnn",
    "export_fanouts": "gnn",
    "gnn_alpha": "gnn",
    "degree_norm": "gnn",
    "gnn_activation": "gnn",
    "hcl": "gnn",
    "dense_lr": "gnn",
}

# These options describe walks and skip-gram. The trainer of --task recommend has neither, and runs on threads only.
_NOT_FOR_RECOMMEND = (
    "walks walk_length window p q metapaths start_nodes exclude_pairs epochs max_walks loss margin temperature simgcl "
    "negatives negative_power softsign optimizer lr weight_decay init_range clip id_dropout slot_weight dump_walks "
    "workers gnn smoothing"
)
# That trainer implies these values, and takes no others.
SET_BY_RECOMMEND = {"smooth": 0, "shared_table": True, "device": "cpu", "precision": 32}

# These options decide where walks go.
STEER_WALKS = ("p", "q", "metapaths", "start_nodes", "exclude_pairs")

# These options shape training only, so they have nothing to act on with --epochs 0.
FOR_TRAINING = (
    *STEER_WALKS,
    *("walks", "walk_length", "window", "max_walks", "loss", "margin", "temperature", "simgcl", "negatives"),
    *("negative_power", "lr", "weight_decay", "slot_lr", "id_dropout", "hcl", "dense_lr"),
)

# With --gnn, these replace the defaults of skip-gram.
GNN_DEFAULTS = {
    "shared_table": True,
    "smooth": 0,
    "walk_length": 8,
    "window": 3,
    "loss": "nce",
    "negatives": 10,
    "optimizer": "adagrad_v2",
    "lr": 0.01,
}
# These layers have no dense weights, so they need no PyTorch.
NATIVE_LAYERS = ("lightgcn", "sage_bow")
LAYERS_WITH_ACTIVATION = ("sage_mean", "sage_max", "gin", "gat")
ATTENTION_HEADS = 4
GNN_OPTIONS = ("gnn", *(name for name, needed in NEEDS.items() if needed == "gnn"))
_EXPORT_FANOUT = 100
_MAX_FANOUT = 10_000
_MAX_LAYERS = 4
# The GNN trainer takes these options at their defaults only, each for this reason.
_NOT_FOR_GNN = {
    "device": "trains on the CPU only",
    "workers": "runs on one machine's threads",
    "precision": "trains rows of 32 bits only",
    "weight_decay": "has no penalty on rows",
    "negative_power": "draws negatives from each batch",
    "slot_weight": "adds slots to a node's row before its layers",
}

_WARM_START_HELP = (
    "The output folder of an earlier run, to go on from. Its options hold unless given; --no-NAME takes one back."
)

_Share: TypeAlias = Annotated[float, Meta(ge=0, le=1)]
Optimizer: TypeAlias = Literal["sgd", "adagrad", "adagrad_v2", "std_adagrad", "adam", "shared_adam"]


class InputOptions(msgspec.Struct, frozen=True, kw_only=True):
    """How files become a graph."""

    task: Annotated[
        Literal["similarity", "recommend"],
        Meta(description="similarity places like nodes close together; recommend ranks each node's likely edges."),
    ] = "similarity"
    directed: Annotated[bool, Meta(description="Walk each edge from source to target only.")] = False
    weighted: Annotated[bool, Meta(description="Read a weight for each edge.")] = False
    id_type: Annotated[
        Literal["auto", "int", "string"], Meta(description="Ids are uint64 or text; auto goes by the first rows.")
    ] = "auto"
    delimiter: Annotated[
        str | None, Meta(description="tab, semicolon, comma, pipe, space, :: or one character. Guessed if not given.")
    ] = None
    header: Annotated[
        bool | None, Meta(description="Whether each file starts with column names. Guessed if not given.")
    ] = None
    columns: Annotated[
        str | None, Meta(description="SOURCE,TARGET or SOURCE,TARGET,WEIGHT, by name or by position from 1.")
    ] = None
    types: Annotated[
        str | None, Meta(description="SOURCE_TYPE,TARGET_TYPE, as in user,item. Then user 1 and item 1 are two nodes.")
    ] = None
    time_column: Annotated[
        str | None, Meta(description="The column of the edges' times, or none. Guessed if not given.")
    ] = None
    relation_column: Annotated[
        str | None, Meta(description="The column of the edges' relations, or none. Guessed if not given.")
    ] = None
    min_weight: Annotated[
        Annotated[float, Meta(ge=-1e30, le=1e30)] | None,
        Meta(description="A row whose rating or weight is below this is seen but not liked, and makes no edge."),
    ] = None
    encoding: Annotated[str, Meta(description="The text encoding of the files.")] = "utf-8"
    nodes: Annotated[
        str | None, Meta(description="A node file: lines of type, id and slots, or a table with a header.")
    ] = None
    node_id_column: Annotated[
        str | None, Meta(description="The name of a node table's id column. Guessed if not given.")
    ] = None
    nodes_type: Annotated[
        Annotated[str, Meta(min_length=1)] | None,
        Meta(description="The type of all nodes in a node table. Guessed if the table names none."),
    ] = None
    missing_nodes: Annotated[
        Literal["create", "drop", "fail"], Meta(description="What to do about an edge end that the node file lacks.")
    ] = "create"
    float_features: Annotated[
        str | None,
        Meta(description="NAME:WIDTH,... Slots that hold real numbers, or with width 0 keys. Others are guessed."),
    ] = None
    split_slots: Annotated[
        str | None, Meta(description="NAME,... Cut these slots' text into values at |, or with NAME:DELIMITER at that.")
    ] = None
    max_slot_values: Annotated[
        Annotated[int, Meta(ge=1, le=100_000)] | None,
        Meta(description="Keep only a node's first N values in each slot, and count the rest."),
    ] = None
    max_bad_rows: Annotated[
        int, Meta(ge=0, le=10_000_000, description="Skip up to N bad rows, and write them with reasons to a file.")
    ] = 0
    bad_rows: Annotated[
        str | None, Meta(description="That file. If not given, bad_rows.tsv in the output or else the current folder.")
    ] = None
    threads: Annotated[
        Annotated[int, Meta(ge=1, le=1024)] | None, Meta(description="Threads. All usable cores if not given.")
    ] = None

    def __post_init__(self) -> None:
        delimiter = self.delimiter_byte
        if delimiter is not None and not _is_valid_delimiter(delimiter):
            raise _refusal("delimiter", f"{', '.join(DELIMITERS)}, :: or one punctuation character", self.delimiter)
        try:
            b"\0".decode(self.encoding, "ignore")  # Unlike codecs.lookup, this refuses codecs such as base64 too.
        except (LookupError, ValueError):
            raise _refusal("encoding", "a text encoding such as utf-8, cp1252 or utf-16", self.encoding) from None
        n_columns = (
            (3,) if self.weighted else (2, 3) if self.min_weight is not None or self.task == "recommend" else (2,)
        )
        if self.columns is not None and len(self.columns.split(",")) not in n_columns:
            expected = "SOURCE,TARGET,WEIGHT" if self.weighted else "SOURCE,TARGET (or three, to train with --weighted)"
            raise _refusal("columns", expected, self.columns)
        if self.bad_rows is not None and not self.max_bad_rows:
            raise ConfigError("--bad-rows needs --max-bad-rows, since no row is skipped without it")
        self.end_types()  # This and the next two raise if their option is malformed.
        widths = self.feature_widths()
        for name in self.slot_separators():
            if widths.get(name):
                raise ConfigError(f"--split-slots: {quoted(name)} is a float feature (--float-features)")

    def end_types(self) -> tuple[str, str] | None:
        """The node types of sources and of targets, if --types names them."""
        if self.types is None:
            return None
        names = [name.strip() for name in self.types.split(",")]
        if len(names) != 2 or not all(names):
            raise _refusal("types", "two node types, as in user,item", self.types)
        return names[0], names[1]

    def for_nodes(self) -> Self:
        """The options for reading node files, without those that describe edge files only."""
        return msgspec.structs.replace(self, delimiter=None, header=None, columns=None)

    def feature_widths(self) -> dict[str, int]:
        """The declared width of each float feature. A slot that is declared to hold keys has the width 0."""
        if self.float_features is None:
            return {}
        widths = {}
        for part in self.float_features.split(","):
            match = re.fullmatch(r"\s*(?P<name>[^:]+):(?P<width>0|[1-9][0-9]{0,4})\s*", part)
            if match is None or match["name"] in widths:
                expected = "distinct names with widths, as in age:1,place:2"
                raise _refusal("float_features", expected, self.float_features)
            widths[match["name"]] = int(match["width"])
        return widths

    def declaring(self, widths: Mapping[str, int]) -> Self:
        """The same options, with these widths for the slots that have none yet and whose names the option can spell."""
        spellable = {name: width for name, width in widths.items() if re.fullmatch(r"[^\s:,][^:,]*", name)}
        parts = [f"{name}:{width}" for name, width in (spellable | self.feature_widths()).items()]
        return msgspec.structs.replace(self, float_features=",".join(parts) or None)

    def slot_separators(self) -> dict[str, str]:
        """The character at which each slot of --split-slots is cut."""
        if self.split_slots is None:
            return {}
        separators = {}
        for part in self.split_slots.split(","):
            name, _, delimiter = part.strip().partition(":")
            separator = DELIMITERS.get(delimiter or "pipe", delimiter)
            if not name or name in separators or len(separator) != 1:
                raise _refusal("split_slots", "distinct names, as in genres,title:space,tags:comma", self.split_slots)
            separators[name] = separator
        return separators

    @property
    def delimiter_byte(self) -> bytes | None:
        if self.delimiter is None:
            return None
        if self.delimiter == "\\t":  # A shell passes \t on as two characters.
            return b"\t"
        if self.delimiter == "::":
            return DOUBLE_COLON
        character = DELIMITERS.get(self.delimiter, self.delimiter)
        return character.encode(errors="replace")

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name == "utf-8"


class ValidateOptions(InputOptions, frozen=True, kw_only=True):
    """How files are judged, and the options of a run that decide what is read or name things in the data."""

    strict: Annotated[bool, Meta(description="Fail on warnings too.")] = False
    dim: Annotated[int, Meta(ge=1, le=1024, description="Numbers in each embedding.")] = 128
    precision: Annotated[
        Literal[32, 16], Meta(description="Bits in which each value of a row is stored. Exports stay float32.")
    ] = 32
    slots: Annotated[
        str | None, Meta(description="NAME,... The slots and float features to use. If not given, all but labels.")
    ] = None
    start_nodes: Annotated[str | None, Meta(description="A node file. Only its nodes start walks.")] = None
    output_types: Annotated[str | None, Meta(description="TYPE,... Export only the nodes of these types.")] = None
    output_nodes: Annotated[str | None, Meta(description="A node file. Export only its nodes.")] = None
    warm_start: Annotated[str | None, Meta(description=_WARM_START_HELP)] = None
    holdout: Annotated[
        float, Meta(ge=0, le=0.5, description="The share of edges to keep from training, and score the model on.")
    ] = 0.0
    holdout_by: Annotated[
        str | None, Meta(description="A column of times, by name or position. Hold out each source's latest edges.")
    ] = None


class TrainOptions(ValidateOptions, frozen=True, kw_only=True):
    """How a graph becomes a model."""

    walks: Annotated[
        int,
        Meta(ge=1, le=1_000_000, description="Walks from each node in each epoch. Chosen from the graph if not given."),
    ] = 10
    walk_length: Annotated[
        int,
        Meta(ge=2, le=10_000, description="Nodes in a walk, its start included. Chosen from the graph if not given."),
    ] = 80
    window: Annotated[int, Meta(ge=1, le=256, description="Greatest distance from a node to its contexts.")] = 10
    p: Annotated[float, Meta(ge=1e-6, le=1e6, description="node2vec's p: above 1, walks turn back less.")] = 1.0
    q: Annotated[float, Meta(ge=1e-6, le=1e6, description="node2vec's q: above 1, walks stay closer.")] = 1.0
    metapaths: Annotated[
        str | None, Meta(description="Walk only along these, as in user-item-user,user-[follows]-user.")
    ] = None
    exclude_pairs: Annotated[
        str | None, Meta(description="CENTRE-CONTEXT,... Pairs of node types that are not trained.")
    ] = None
    epochs: Annotated[
        int,
        Meta(
            ge=0,
            le=100_000,
            description="Sets of fresh walks. With 0, a warm start exports without training.",
        ),
    ] = 1
    max_walks: Annotated[
        Annotated[int, Meta(ge=1, le=10**13)] | None, Meta(description="End each epoch after N walks.")
    ] = None

    loss: Annotated[
        Literal["sigmoid", "nce", "hinge"], Meta(description="How a pair is set against its negatives.")
    ] = "sigmoid"
    margin: Annotated[float, Meta(gt=0, le=1e6, description="The margin of the hinge loss.")] = _MARGIN
    temperature: Annotated[float, Meta(ge=1e-3, le=1e3, description="What nce, simgcl and hcl divide scores by.")] = (
        _TEMPERATURE
    )
    simgcl: Annotated[bool, Meta(description="Add a loss that tells a centre's noisy view from other views.")] = False
    negatives: Annotated[int, Meta(ge=1, le=100, description="Negative samples for each pair.")] = 5
    negative_power: Annotated[float, Meta(ge=0, le=2, description="Negatives are drawn by degree to this power.")] = (
        0.75
    )
    shared_table: Annotated[bool, Meta(description="Give a node one vector as centre and as context.")] = False
    softsign: Annotated[bool, Meta(description="Pass vectors through x / (1 + |x|) before scoring.")] = False
    optimizer: Annotated[Optimizer, Meta(description="How the rows of ids are updated.")] = "sgd"
    lr: Annotated[
        float,
        Meta(
            gt=0,
            le=1e6,
            description="Learning rate at the start; it falls linearly. Chosen with the walks if not given.",
        ),
    ] = 0.025
    weight_decay: Annotated[
        float, Meta(ge=0, le=10, description="The L2 penalty on a node's row, each time that it is a centre.")
    ] = 0.0
    init_range: Annotated[
        Annotated[float, Meta(gt=0, le=10)] | None,
        Meta(description="An id's first values are uniform within this. If not given, rows start about 0.1 long."),
    ] = None
    clip: Annotated[
        Annotated[float, Meta(ge=1e-6, le=1e6)] | None, Meta(description="Hold every value of a row within this.")
    ] = None

    feature_mix: Annotated[
        str,
        Meta(description="auto, off, or OWN,NEIGHBORS,EDGES: the weights of own features, neighbours' ones and edges."),
    ] = "auto"
    slot_pool: Annotated[
        Literal["sqrt", "softsign"],
        Meta(description="Sum a node's slot rows over the root of their count, or add each slot's softsign."),
    ] = "sqrt"
    slot_optimizer: Annotated[Optimizer, Meta(description="How the rows of slots are updated.")] = "adagrad_v2"
    slot_lr: Annotated[float, Meta(gt=0, le=1e6, description="Learning rate of slots at the start.")] = 0.02
    id_dropout: Annotated[
        float, Meta(ge=0, le=1, description="How often a centre that has slots goes without its id's row.")
    ] = 0.5

    gnn: Annotated[
        Literal["lightgcn", "sage_bow", "sage_mean", "sage_max", "gin", "gat", "transformer"] | None,
        Meta(description="Encode each node with its sampled neighbours, by layers of this kind."),
    ] = None
    fanouts: Annotated[
        str, Meta(description="N,... Neighbours that a node draws from each edge type, at each hop. A hop is a layer.")
    ] = "10"
    export_fanouts: Annotated[
        str | None, Meta(description="N,... The same for the exported vectors. If not given, 100 at each hop.")
    ] = None
    gnn_alpha: Annotated[
        float, Meta(ge=0, le=1, description="The share of a node's own input in the output of each layer.")
    ] = 0.5
    degree_norm: Annotated[bool, Meta(description="Divide messages by the roots of their two ends' degrees.")] = False
    gnn_activation: Annotated[
        Literal["relu", "leaky_relu", "elu", "gelu", "tanh", "sigmoid", "softsign", "none"],
        Meta(description="The activation of sage_mean, sage_max, gin and gat."),
    ] = "relu"
    hcl: Annotated[bool, Meta(description="Add a loss that draws the inputs of sampled neighbours together.")] = False
    dense_lr: Annotated[float, Meta(gt=0, le=10, description="Adam's learning rate for the layers' weights.")] = 0.001

    smooth: Annotated[
        int,
        Meta(
            ge=0,
            le=1000,
            description="Steps of averaging over neighbours; 0 gives the raw vectors. Chosen if not given.",
        ),
    ] = 10
    smoothing: Annotated[
        Literal["rounds", "plain"] | None,
        Meta(description="rounds whitens again every few steps. If not given, plain with --smooth, and else chosen."),
    ] = None
    slot_weight: Annotated[
        Annotated[float, Meta(ge=0, le=1000)] | None,
        Meta(description="The weight of slots in the exported vector. If not given, 30, or 1 with --smooth 0."),
    ] = None
    dump_walks: Annotated[bool, Meta(description="Write the walks to walks.parquet in the output folder.")] = False
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1, description="Seed of walks, negatives and first values.")] = 0
    shards: Annotated[int, Meta(ge=1, le=4096, description="Shards of each table.")] = 1
    device: Annotated[Literal["cpu", "cuda"], Meta(description="Where walks, training and smoothing run.")] = "cpu"
    gpu_memory: Annotated[
        Annotated[float, Meta(gt=0, le=1e6)] | None,
        Meta(description="The most GB of GPU memory for arrays. Tables that do not fit stay in host memory."),
    ] = None
    workers: Annotated[
        Annotated[int, Meta(ge=1, le=4096)] | None,
        Meta(description="Train on N Ray workers of --threads each, with the tables in at least as many shards."),
    ] = None
    ray_address: Annotated[
        str | None, Meta(description="The Ray cluster to join, as HOST:PORT or auto. If not given, one is started.")
    ] = None
    overwrite: Annotated[bool, Meta(description="Replace the model in the output folder.")] = False

    expire_after: Annotated[
        Annotated[int, Meta(ge=0, le=1_000_000)] | None,
        Meta(description="Carry a node or slot value that the input lacks through N runs, then drop it."),
    ] = None
    resume: Annotated[bool, Meta(description="Go on from the output folder's checkpoint, if it has one.")] = False
    checkpoint_seconds: Annotated[
        Annotated[float, Meta(gt=0, le=1e9)] | None,
        Meta(description="Time between checkpoints within an epoch. If not given, 300, or more for huge tables."),
    ] = None

    holdout_seed: Annotated[int, Meta(ge=0, le=2**63 - 1, description="Seed of the choice of held-out edges.")] = 0
    gate: Annotated[
        bool, Meta(description="Hold a warm start to the default limits. With --no-gate only given limits count.")
    ] = True
    min_auc: Annotated[_Share | None, Meta(description="Gate: the lowest AUC on the held-out edges.")] = None
    min_lift: Annotated[
        Annotated[float, Meta(gt=0, le=1e6)] | None,
        Meta(description="Gate: the lowest recall on the held-out edges, as a multiple of popularity's."),
    ] = None
    max_drift: Annotated[
        Annotated[float, Meta(ge=0, le=2)] | None,
        Meta(description="Gate: the most that 1 - the mean cosine of old and new vectors may be. Default: from 0.5."),
    ] = None
    max_shrink: Annotated[
        _Share | None,
        Meta(description="Gate: the largest share of a type's nodes or edges, or of a slot, to lose."),
    ] = None
    max_collapse: Annotated[
        _Share | None,
        Meta(description="Gate: the highest mean absolute cosine between nodes. In a gated run, 0.99."),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.warm_start == "":
            raise ConfigError("--warm-start: expected a path, found an empty string")
        if self.time_column == "none" and self.holdout_by is not None:
            raise ConfigError("--holdout-by needs times, so it cannot be used with --time-column none")
        if not self.gate and self.warm_start is None:
            raise ConfigError("--no-gate needs --warm-start, since only a warm start has limits by default")
        for name, needed in NEEDS.items():
            if getattr(self, name) != default_of(name) and not getattr(self, needed):
                raise ConfigError(f"{flag(name)} needs {flag(needed)}{' above 0' if needed == 'smooth' else ''}")
        if self.gnn is not None:
            self._check_gnn()
        if not self.epochs and self.warm_start is None:
            raise ConfigError("--epochs 0 needs --warm-start, the model to export from")
        if not self.epochs and self.dump_walks:
            raise ConfigError("--dump-walks cannot be used with --epochs 0, which makes no walks")
        if self.metapaths is not None and (self.p, self.q) != (1, 1):
            raise ConfigError("--p and --q cannot be used with --metapaths, which decide each step's type")
        if self.gpu_memory is not None and (self.device != "cuda" or self.workers):
            raise ConfigError("--gpu-memory needs --device cuda, without --workers")
        if self.precision == 16 and (self.device == "cuda" or self.workers):
            other = "--workers" if self.workers else "--device cuda"
            raise ConfigError(f"--precision 16 cannot be used with {other}, which trains rows of 32 bits only")
        for name in ("optimizer", "slot_optimizer"):
            optimizer = getattr(self, name)
            if self.workers and optimizer.endswith("adam"):
                raise ConfigError(
                    f"{flag(name)} {optimizer} cannot be used with --workers, since the moments of passes "
                    "that run at once do not add up; use sgd or an adagrad"
                )
        if self.ray_address is not None and not re.fullmatch(r"auto|[^/\s]+:[0-9]{1,5}", self.ray_address):
            raise _refusal("ray_address", "HOST:PORT of the cluster's head, or auto", self.ray_address)
        if self.margin != _MARGIN and self.loss != "hinge":
            raise ConfigError("--margin needs --loss hinge")
        if self.temperature != _TEMPERATURE and self.loss != "nce" and not self.simgcl and not self.hcl:
            raise ConfigError("--temperature needs --loss nce or --simgcl")
        if self.mix_weights() is not None and not self.smooth:
            cause = "--gnn, unless --smooth is given" if self.gnn else "--smooth 0 or --task recommend"
            raise ConfigError(f"--feature-mix takes only auto or off with {cause}")

    def _check_gnn(self) -> None:
        layer = f"--gnn {self.gnn}"
        for name, reason in _NOT_FOR_GNN.items():
            value = getattr(self, name)
            if value != default_of(name):
                raise ConfigError(f"{flag(name)} {shown(value)} cannot be used with {layer}, which {reason}")
        if not self.shared_table:
            raise ConfigError(f"{layer} needs --shared-table, since both nodes of a pair go through one encoder")
        if self.degree_norm and str(self.gnn).startswith("sage_"):
            raise ConfigError(f"--degree-norm cannot be used with {layer}, which takes no sum over neighbours")
        if self.gnn_activation != default_of("gnn_activation") and self.gnn not in LAYERS_WITH_ACTIVATION:
            raise ConfigError(f"--gnn-activation cannot be used with {layer}, which has no activation")
        if self.dense_lr != default_of("dense_lr") and self.gnn in NATIVE_LAYERS:
            raise ConfigError(f"--dense-lr cannot be used with {layer}, which has no dense weights")
        if self.gnn == "transformer" and self.dim % ATTENTION_HEADS:
            raise _refusal("dim", f"a multiple of {ATTENTION_HEADS}, the heads of {layer}", self.dim)
        trained, exported = self.hop_fanouts()
        if len(exported) != len(trained):
            raise _refusal("export_fanouts", f"as many numbers as --fanouts has ({len(trained)})", self.export_fanouts)

    @property
    def has_raw_vectors(self) -> bool:
        """Whether the exported vectors are made from rows and features alone, without a look at the edges."""
        return not self.smooth and self.gnn is None and self.task == "similarity"

    def hop_fanouts(self) -> tuple[list[int], list[int]]:
        """The fanout of each hop, in training and in export."""
        trained = _fanouts("fanouts", self.fanouts)
        if self.export_fanouts is None:
            return trained, [max(fanout, _EXPORT_FANOUT) for fanout in trained]
        return trained, _fanouts("export_fanouts", self.export_fanouts)

    def mix_weights(self) -> tuple[float, float, float] | None:
        """The weights of own features, neighbours' features and edges, if --feature-mix gives them."""
        if self.feature_mix in ("auto", "off"):
            return None
        with suppress(ValueError):
            own, neighbors, edges = map(float, self.feature_mix.split(","))
            if min(own, neighbors, edges) >= 0 and 0 < own + neighbors + edges < np.inf:
                return own, neighbors, edges
        raise _refusal("feature_mix", "auto, off, or three weights of 0 or more, as in 0.3,0.6,0.1", self.feature_mix)


def options_from(given: Mapping[str, Any]) -> TrainOptions:
    """The full options for those that a user gave. One that the task has no use for is refused, even at its default."""
    if given.get("task") != "recommend":
        if given.get("epochs") == 0:  # No walk is made, so these must neither read files nor steer the smoothing.
            given = {name: value for name, value in given.items() if name not in STEER_WALKS}
        defaults: dict[str, Any] = GNN_DEFAULTS if given.get("gnn") else {}
        return TrainOptions(**(defaults | dict(given)))
    for name in _NOT_FOR_RECOMMEND.split():
        if given.get(name) is not None and given[name] is not False:
            reason = (
                "runs on one machine's threads" if name == "workers" else "has no walks and chooses its own settings"
            )
            raise ConfigError(f"{flag(name)} cannot be used with --task recommend, which {reason}")
    for name, value in SET_BY_RECOMMEND.items():
        if given.get(name, value) != value:
            raise ConfigError(f"{flag(name)} {shown(given[name])} cannot be used with --task recommend; leave it out")
    merged: dict[str, Any] = {**given, **SET_BY_RECOMMEND}
    return TrainOptions(**merged)


def options_in_use(options: TrainOptions, *, trains_slots: bool, has_features: bool) -> dict[str, Any]:
    """The options that act on a run, with the values that they have there."""
    has_temperature = options.loss == "nce" or options.simgcl or options.hcl
    idle_where = [
        (options.task == "recommend", [*_NOT_FOR_RECOMMEND.split(), "smooth", "shared_table"]),
        (not options.epochs, FOR_TRAINING),
        (options.gnn is not None, _NOT_FOR_GNN.keys() - {"device", "precision"}),
        (options.gnn in NATIVE_LAYERS, ["dense_lr"]),
        (options.gnn not in LAYERS_WITH_ACTIVATION, ["gnn_activation"]),
        (options.metapaths is not None, ["p", "q"]),
        (options.loss != "hinge", ["margin"]),
        (not has_temperature, ["temperature"]),
        (not trains_slots, ["slot_pool", "slot_optimizer", "slot_lr", "id_dropout", "slot_weight"]),
        (not has_features, ["feature_mix"]),
        (options.warm_start is None, ["gate"]),
    ]
    idle = {name for is_idle, names in idle_where if is_idle for name in names}
    idle |= {name for name, needed in NEEDS.items() if not getattr(options, needed)}
    values = msgspec.structs.asdict(options) | {"smoothing": options.smoothing or "plain"}
    values["export_fanouts"] = ",".join(map(str, options.hop_fanouts()[1]))
    return {name: value for name, value in values.items() if name not in idle}


def default_of(name: str) -> object:
    place = TrainOptions.__struct_fields__.index(name)
    return TrainOptions.__struct_defaults__[place]


def names_in(text: str) -> list[str]:
    """The distinct names in a list with commas, in their order."""
    names = [name.strip() for name in text.split(",")]
    return list(dict.fromkeys(name for name in names if name))


def check_options(
    kind: type[InputOptions], given: Mapping[str, object], *, from_text: bool = False, among: Collection[str] = ()
) -> dict[str, Any]:
    """Check the names, types and ranges of options of `kind`, or only of those `among` them.

    `from_text` lets a string spell a number, because YAML reads 1e-3 as a string.
    """
    fields = {field.name: field for field in msgspec.structs.fields(kind) if not among or field.name in among}
    checked: dict[str, Any] = {}
    for name, value in given.items():
        if name == "no_gate" and isinstance(value, bool) and "gate" in fields:  # The flag is known by this name.
            name, value = "gate", not value
        if name not in fields:
            near = difflib.get_close_matches(str(name), fields, n=1)
            advice = f"did you mean {near[0]}?" if near else f"the options are {', '.join(fields)}"
            raise ConfigError(f"unknown option {quoted(str(name))}; {advice}")
        value = _as_builtin(name, value)
        try:
            checked[name] = msgspec.convert(value, fields[name].type, strict=not from_text)
        except msgspec.ValidationError:
            found = type(value).__name__ if name in PATHS else value  # A list of paths may hold a URI's secrets.
            raise _refusal(name, describe(fields[name].type), found) from None
    return checked


def _as_builtin(name: str, value: object) -> object:
    """Turn a NumPy scalar into Python's, and a path or a list of names into text. Anything else stays as it is."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if name not in LISTS or value is None:
        return value
    if isinstance(value, Mapping) and name == "float_features":
        value = [f"{feature}:{width}" for feature, width in value.items()]
    if name == "feature_mix" and value is False:  # YAML reads off as a boolean.
        return "off"
    if name == "feature_mix" and isinstance(value, list | tuple):
        return ",".join(map(str, value))
    items = _as_names(value)
    if items is None:
        return value
    if not items and name != "slots":  # An empty list of slots means no slots. Any other means "not given".
        return None
    return ",".join(items)


def _as_names(value: object) -> list[str] | None:
    """The items of a list option as text, or None if one is no name. An inner list is a metapath or a pair of types."""
    if isinstance(value, str | int | np.integer):  # YAML reads a name such as 1 as a number.
        return None if isinstance(value, bool) else [str(value)]
    if isinstance(value, Mapping | bytes) or not isinstance(value, Iterable):
        return None
    names = []
    for item in value:
        parts = _as_names(item)
        if parts is None:
            return None
        names.append("-".join(parts))
    return names


def value_type(annotation: object) -> msgspec.inspect.Type:
    """An option's type, without its help text and without the None that stands for "not given"."""
    info = msgspec.inspect.type_info(annotation)
    while isinstance(info, msgspec.inspect.Metadata | msgspec.inspect.UnionType):
        info = info.type if isinstance(info, msgspec.inspect.Metadata) else info.types[0]
    return info


def describe(annotation: object) -> str:
    """The values that an option takes, in words."""
    match value_type(annotation):
        case msgspec.inspect.IntType(ge=low, le=high):
            return f"a whole number from {low:,} to {high:,}"
        case msgspec.inspect.FloatType(ge=None, le=high):
            return f"a number above 0, up to {high:g}"
        case msgspec.inspect.FloatType(ge=low, le=high):
            return f"a number from {low:g} to {high:g}"
        case msgspec.inspect.LiteralType(values=values):
            return f"one of {', '.join(map(str, values))}"
        case msgspec.inspect.BoolType():
            return "true or false"
    return "text"


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_flag(name: str, value: object) -> str:
    """An option as it would be typed in a shell."""
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    return f"{flag(name)} {shlex.quote(printable(value))}"


def shown(value: object) -> str:
    """An option's value, for a message."""
    if value is None:
        return "not given"
    if isinstance(value, bool):
        return "on" if value else "off"
    return printable(value)


def _fanouts(name: str, text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    are_valid = all(re.fullmatch(r"[1-9][0-9]{0,4}", part) and int(part) <= _MAX_FANOUT for part in parts)
    if not are_valid or len(parts) > _MAX_LAYERS:
        raise _refusal(name, f"up to {_MAX_LAYERS} whole numbers from 1 to {_MAX_FANOUT:,}, as in 10,5", text)
    return [int(part) for part in parts]


def _is_valid_delimiter(delimiter: bytes) -> bool:
    if delimiter == DOUBLE_COLON:
        return True
    if len(delimiter) != 1 or not delimiter.isascii():
        return False
    return not delimiter.isalnum() and delimiter not in b'"\r\n\0'


def _refusal(name: str, expected: str, found: object) -> ConfigError:
    # A value that is not text is shortened and escaped in the same way, but loses the quotes.
    excerpt = quoted(without_secrets(found)) if isinstance(found, str) else quoted(reprlib.repr(found))[1:-1]
    return ConfigError(f"expected {expected}, found {excerpt}", subject=flag(name))
