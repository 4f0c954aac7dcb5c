"""Translates a PGLBox config. Each key takes effect, is reported as having no meaning here, or is refused."""

import difflib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, NamedTuple

import msgspec

from pglite.errors import ConfigError, PgliteError, quoted, without_secrets
from pglite.graph.walking import metapaths
from pglite.graph.walking.metapaths import Step
from pglite.loaders.inputs import EdgeInput, Inputs, NodeInput, PglboxRun
from pglite.methods.choice import train_options
from pglite.options.declaration import check_options, flag
from pglite.options.run import RunOptions
from pglite.paddle import pglbox_gnn

# These keys are options under another name. Each has pglite's name and the value in the config that PGLBox ships.
_RENAMED: dict[str, tuple[str, object]] = {
    "emb_size": ("dim", 64),
    "walk_len": ("walk_length", 24),
    "walk_times": ("walks", 10),
    "win_size": ("window", 3),
    "neg_num": ("negatives", 5),
    "epochs": ("epochs", 1),
    "loss_type": ("loss", "nce"),
    "margin": ("margin", 2.0),
    "softsign": ("softsign", False),
    "sparse_type": ("optimizer", "adagrad_v2"),
    "sparse_lr": ("lr", 0.05),
    "slot_feature_lr": ("slot_lr", None),
    "init_range": ("init_range", 0.1),
    "slots": ("slots", ""),
    "weighted_sample": ("weighted", False),
    "need_dump_walk": ("dump_walks", False),
    "train_start_nodes": ("start_nodes", None),
    "infer_nodes": ("output_nodes", None),
    "warm_start_from": ("warm_start", None),
}
# These keys set an option too, but take more than a new name.
_TRANSLATED = {
    "meta_path": "metapaths",
    "excluded_train_pair": "exclude_pairs",
    "infer_node_type": "output_types",
    "gcl_loss": "simgcl",
    "max_steps": "max_walks",
    "ntype2files": "nodes",
    "sage_layer_type": "gnn",
}
# Each of these keys has values that pglite spells in another way.
_SPELLINGS: dict[str, dict[str, object]] = {"loss_type": {"nce_loss": "nce"}}
# These keys name files in the graph's folder.
_IN_DATA_FOLDER = ("train_start_nodes", "infer_nodes")
# These optimizers give slots their own learning rate. The others use sparse_lr for slots too.
_TWO_RATES = ("adagrad", "adagrad_v2")
# These options make pglite's model the same as PGLBox's.
_MODEL = {"shared_table": True, "slot_pool": "softsign", "clip": 10.0, "smooth": 0}

_KEYS_NOTE = "in this config,"
_NO_HADOOP = "Hadoop paths and credentials are not used; give graph_data_local_path a path or a URI"

# These keys are refused, for the given reason, unless they are empty or have the given value.
_REFUSED: dict[str, tuple[object, str]] = {
    "train_mode": ("train", "expected train, or online_train in a config file that `pglite train` is given"),
    "model_type": ("GNNModel", "only GNNModel is built"),
    "slot_pool_type": ("sum", "as in PGLBox, only sum works"),
    "gcl_loss": ("simgcl_loss", "only simgcl_loss is built"),
    "token_slot": (None, "text models are not built"),
    "graph_data_hdfs_path": (None, _NO_HADOOP),
    "graph_data_fs_name": (None, _NO_HADOOP),
    "graph_data_fs_ugi": (None, _NO_HADOOP),
    "output_fs_name": (None, _NO_HADOOP),
    "output_fs_ugi": (None, _NO_HADOOP),
}

# Each reason is followed by the keys that have no effect for that reason.
_NO_MEANING = {
    "GPU memory and SSD cache": (
        "train_storage_mode gpups_memory_allocated_rate train_pass_cap infer_pass_cap metapath_split_opt chunk_num "
        "save_cache_frequency mem_cache_passid_num save_binary_mode load_binary_mode"
    ),
    "pglite sizes its own batches": "batch_size infer_batch_size",
    "for online_train only": "start_time time_delta",
    "for PGLBox's own models or Hadoop only": "load_filter_slots hadoop_home",
    "each epoch ends in a checkpoint": "save_model_interval",
    "PGLBox's internals": "nodeid_slot first_node_type dump_node_name dump_node_emb_name debug_mode",
    "PGLBox's model ignores it too": "pair_label max_slot_value_size feature_mode sample_times_one_chunk return_weight",
    "sharding is recognised from the data": "hadoop_shard",
}
_REASONS = {key: reason for reason, keys in _NO_MEANING.items() for key in keys.split()}


class _Keys(msgspec.Struct, frozen=True):
    """The keys whose translation takes more than a new name."""

    etype2files: str
    ntype2files: str = ""
    graph_data_local_path: str = ""
    symmetry: bool = False
    num_part: int = 0
    meta_path: str = ""
    excluded_train_pair: str = ""
    infer_node_type: str = ""
    max_steps: int = 0
    batch_size: Annotated[int, msgspec.Meta(ge=1)] = 80_000
    sage_mode: bool = False
    need_train: bool = True
    need_inference: bool = True
    working_root: str = ""


class _GnnOptions(NamedTuple):
    options: dict[str, Any]
    refusals: list[str]  # A wrong key of sage_mode stops training only, so that the data can still be loaded.


_KNOWN = [*_RENAMED, *_REFUSED, *_REASONS, *_Keys.__struct_fields__, "sage_layer_type", *pglbox_gnn.KEYS]
# With need_train: False, these keys have nothing to act on.
_FOR_TRAINING = (
    "meta_path excluded_train_pair train_start_nodes walk_len walk_times win_size neg_num epochs max_steps loss_type "
    "margin gcl_loss sparse_lr slot_feature_lr hcl dense_lr need_dump_walk"
)


def is_pglbox(config: Mapping[str, Any]) -> bool:
    return "etype2files" in config or "ntype2files" in config


def options_of(config: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """pglite's options for the config, which may also hold some under pglite's own names.

    `flags` are not merged into the result, but the options that follow from others take them into account.
    """
    given = _given(config)
    keys = _keys(config)
    options: dict[str, Any] = _MODEL | {"directed": not keys.symmetry, "simgcl": "gcl_loss" in given}
    options |= _renamed_options(given)
    options |= _type_options(keys)
    options |= _gnn_options(config, flags).options
    if not keys.need_train:
        options |= {"epochs": 0, "dump_walks": False}
    options |= _native_options(given)

    final = options | dict(flags)
    if final["loss"] != "hinge":
        del options["margin"]
    options.setdefault("slot_optimizer", final["optimizer"])
    has_one_rate = final["optimizer"] not in _TWO_RATES and "slot_lr" not in given
    if "slot_lr" not in options or has_one_rate:
        options["slot_lr"] = final["lr"]
    if keys.max_steps > 0 and final["epochs"]:
        n_pairs = keys.max_steps * keys.batch_size
        pairs_per_walk = final["walk_length"] * (final["window"] + 1)
        options["max_walks"] = max(1, n_pairs // pairs_per_walk // final["epochs"])
    return options


def paths_in_data_folder(config: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
    """The steps from the config's folder to each option's file that lies among the graph's."""
    given = _given(config)
    folder = _keys(config).graph_data_local_path
    names = {key: _RENAMED[key][0] for key in _IN_DATA_FOLDER if key in given}
    return {name: (folder, os.fspath(given[key])) for key, name in names.items() if name not in given}


def keys_by_flag(config: Mapping[str, Any], flags: Collection[str]) -> dict[str, str]:
    """The key that stands for each flag, unless the user has set that option by pglite's name."""
    names = {key: name for key, (name, _) in (_RENAMED | pglbox_gnn.KEYS).items()} | _TRANSLATED
    keys = {flag(name): key for key, name in names.items()}
    keys[flag("slot_optimizer")] = "sparse_type"
    if not _keys(config).sage_mode:
        keys[flag("gnn")] = "sage_mode with the layer"
    if not _keys(config).need_train and "epochs" not in flags:
        keys["--epochs 0"] = "need_train: False"
    keys |= {flag(name): name for name in config if _is_pglite_option(name)}
    return {old: new for old, new in keys.items() if old not in map(flag, flags)}


@contextmanager
def naming_keys(keys: Mapping[str, str]) -> Iterator[None]:
    """Make errors name the keys that the user wrote, beside pglite's flags. `keys` is from keys_by_flag."""
    try:
        yield
    except PgliteError as error:
        error.subject = keys.get(error.subject, error.subject)
        meanings = [f"{each} is {key}" for each, key in keys.items() if each != flag(key) and error.names(each)]
        if meanings and _KEYS_NOTE not in str(error):
            error.notes.append(f"{_KEYS_NOTE} {' and '.join(meanings)}")
        raise


def inputs_of(
    config: Mapping[str, Any], options: RunOptions, flags: Mapping[str, Any], locate: Callable[..., str]
) -> Inputs:
    """The config's edge and node inputs. `locate` joins the steps of a path in the config, and resolves it."""
    keys = _keys(config)
    folder = keys.graph_data_local_path
    max_parts = keys.num_part if keys.num_part > 0 else None
    edges = []
    for name, path in _pairs("etype2files", keys.etype2files):
        step = _step("etype2files", name)
        edges.append(EdgeInput(locate(folder, path), options, max_parts, name, (step.source, step.target)))
    node_files = _pairs("ntype2files", keys.ntype2files)
    types = tuple(name for name, _ in node_files)
    # Every node type usually names the same folder, which must be read only once.
    paths = dict.fromkeys(locate(folder, path) for _, path in node_files)
    nodes = [NodeInput(path, options.for_nodes(), max_parts, kept_types=types) for path in paths]
    listed = options.output_nodes
    if nodes and listed is not None and listed not in paths and "infer_nodes" in _given(config):
        nodes.append(NodeInput(listed, options.for_nodes(), kept_types=types, fills_gaps=True))
    output = locate(keys.working_root) if keys.working_root else None
    gnn = _gnn_options(config, flags)
    without_effect = _without_effect(config, options_of(config, flags) | dict(flags))
    refusals = _refusals(config) + gnn.refusals
    run = PglboxRun(output, keys.need_inference, without_effect, refusals, keys_by_flag(config, flags))
    return Inputs(edges, nodes, pglbox=run)


def _renamed_options(given: Mapping[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for key, (name, default) in _RENAMED.items():
        value = given.get(key, default)
        if value is None:
            continue
        if isinstance(value, str):
            value = _SPELLINGS.get(key, {}).get(value, value)
        with naming_keys({flag(name): key}):
            options |= check_options(train_options(), {name: value}, from_text=True)
    return options


def _native_options(given: Mapping[str, Any]) -> dict[str, Any]:
    native = {key: value for key, value in given.items() if _is_pglite_option(key)}
    return check_options(train_options(), native, from_text=True)


def _gnn_options(config: Mapping[str, Any], flags: Mapping[str, Any]) -> _GnnOptions:
    given = _given(config)
    by_name = _native_options(given) | dict(flags)
    try:
        with naming_keys(keys_by_flag(config, flags)):
            return _GnnOptions(pglbox_gnn.gnn_options(given, _keys(config).sage_mode, by_name), [])
    except ConfigError as error:
        return _GnnOptions({}, [str(error)])


def _type_options(keys: _Keys) -> dict[str, str]:
    """The options that name node types or edge types, in pglite's spelling."""
    options = {}
    if keys.meta_path:
        declared = [name for name, _ in _pairs("etype2files", keys.etype2files)]
        paths = [_metapath(text, declared, keys.symmetry) for text in _items(keys.meta_path)]
        options["metapaths"] = ",".join(map(metapaths.spelled, paths))
    if keys.excluded_train_pair:
        pairs = [_step("excluded_train_pair", text) for text in _items(keys.excluded_train_pair)]
        options["exclude_pairs"] = ",".join(map(str, pairs))
    if keys.infer_node_type:
        options["output_types"] = ",".join(_items(keys.infer_node_type))
    return options


def _refusals(config: Mapping[str, Any]) -> list[str]:
    """A message for each key that asks for something that pglite lacks."""
    given = _given(config)
    messages = []
    for key, (accepted, reason) in _REFUSED.items():
        if key in given and str(given[key]).lower() != str(accepted).lower():
            messages.append(f"{key}: {reason}")
    return messages


def _without_effect(config: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, str]:
    """The config's keys that have no effect, each with the reason."""
    reasons = _REASONS | pglbox_gnn.idle_keys(settings.get("gnn"))
    if _keys(config).max_steps > 0:
        del reasons["batch_size"]
    if settings["loss"] != "hinge":
        reasons["margin"] = "for the hinge loss only"
    if settings.get("slots") == "":
        reasons["slot_feature_lr"] = "no slots are listed"
    elif settings["optimizer"] not in _TWO_RATES:
        reasons["slot_feature_lr"] = "as in PGLBox, this sparse_type takes sparse_lr for slots too"
    if not settings["epochs"]:
        reasons |= dict.fromkeys(_FOR_TRAINING.split(), "nothing is trained")
    for key, (name, _) in (_RENAMED | pglbox_gnn.KEYS).items():
        if name in config and _is_pglite_option(name):
            reasons[key] = f"the key {name} overrides it"
    for key in config:
        if key not in _KNOWN and not _is_pglite_option(key):
            near = difflib.get_close_matches(key, _KNOWN, n=1)
            reasons[key] = f"unknown key; did you mean {near[0]}?" if near else "unknown key"
    return {key: reasons[key] for key in config if key in reasons}


def _given(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config without the keys that are empty, or that only turn off something that is off anyway."""
    given = {}
    for key, value in config.items():
        is_off_by_default = key in ("warm_start_from", "sage_mode", *_REFUSED)
        if is_off_by_default and value in (False, [], "None"):
            continue
        if value not in (None, ""):
            given[key] = value
    return given


def _keys(config: Mapping[str, Any]) -> _Keys:
    return msgspec.convert(_given(config), _Keys, strict=False)


def _is_pglite_option(key: str) -> bool:
    """Whether the key is one of pglite's options and not PGLBox's. Nodes come only from ntype2files."""
    return key in train_options() and key not in _KNOWN and key != "nodes"


def _metapath(text: str, declared: list[str], symmetry: bool) -> list[Step]:
    """The steps of a metapath such as u2i-i2u, each with the declared edge types that it can follow."""
    steps: list[Step] = []
    for name in map(str.strip, text.split("-")):
        step = _step("meta_path", name)
        reverse = "2".join(reversed(name.split("2")))
        accepted = (name, reverse) if symmetry else (name,)
        serving = tuple(edge_type for edge_type in dict.fromkeys(declared) if edge_type in accepted)
        where = f"meta_path: {quoted(text, 200)} fails at step {len(steps) + 1}, {quoted(name)}"
        if not serving:
            reason = "a reversed edge type needs symmetry: True" if reverse in declared else "etype2files lacks it"
            raise ConfigError(f"{where}: {reason}")
        if steps and steps[-1].target != step.source:
            raise ConfigError(f"{where}: the step before it ends at {quoted(steps[-1].target)}")
        steps.append(step._replace(edge_types=serving))
    return steps


def _step(key: str, name: str) -> Step:
    words = name.split("2")
    if len(words) not in (2, 3) or not all(words):
        raise ConfigError(f"{key}: expected SOURCE2TARGET or SOURCE2NAME2TARGET, found {quoted(name)}")
    return Step(words[0], words[-1])


def _items(text: str) -> list[str]:
    """The items of a list that is separated by semicolons."""
    return list(filter(None, map(str.strip, text.split(";"))))


def _pairs(key: str, text: str) -> list[tuple[str, str]]:
    """The types and paths of a list such as u2i:clicks,u2u:friends."""
    pairs = []
    for entry in filter(str.strip, text.split(",")):
        name, _, path = map(str.strip, entry.partition(":"))
        if not name or not path:
            raise ConfigError(f"{key}: expected TYPE:PATH, found {quoted(without_secrets(entry))}")
        pairs.append((name, path))
    return pairs
