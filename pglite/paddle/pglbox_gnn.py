"""Translates the keys of PGLBox's sage_mode."""

from collections.abc import Mapping
from typing import Any

from pglite.errors import ConfigError, quoted
from pglite.options.declaration import check_options, declared
from pglite.training.gnn.options import LAYERS_WITH_ACTIVATION, NATIVE_LAYERS, GnnOptions

# Each key has pglite's name, and its value when absent: PGLBox's default, or else that of its LightGCN config.
KEYS: dict[str, tuple[str, object]] = {
    "samples": ("fanouts", [5]),
    "infer_samples": ("export_fanouts", None),
    "sage_alpha": ("gnn_alpha", 0.9),
    "use_degree_norm": ("degree_norm", None),
    "sage_act": ("gnn_activation", "none"),
    "hcl": ("hcl", None),
    "dense_lr": ("dense_lr", 5e-6),
}
_LAYERS = {
    "LightGCN": "lightgcn",
    "GraphSAGEBow": "sage_bow",
    "GraphSAGEMean": "sage_mean",
    "GraphSAGEMax": "sage_max",
    "GIN": "gin",
    "GAT": "gat",
    "TransformerConv": "transformer",
}


def gnn_options(given: Mapping[str, Any], sage_mode: bool, by_name: Mapping[str, Any]) -> dict[str, Any]:
    """The options for the config's `given` keys. `by_name` are those that the user set by pglite's names."""
    layer = _layer(given, sage_mode, by_name)
    idle = idle_keys(layer)
    options = {"gnn": layer}
    for key, (name, shipped) in KEYS.items():
        value = shipped if given.get(key, "None") == "None" else given[key]
        if key not in idle and value is not None:
            options |= check_options(declared(GnnOptions), {name: value}, from_text=True)
    return options


def idle_keys(layer: str | None) -> dict[str, str]:
    """The keys that have no effect with this kind of layer, each with the reason."""
    if layer is None:
        return dict.fromkeys(["sage_layer_type", *KEYS], "for sage_mode only")
    idle = {}
    if layer not in LAYERS_WITH_ACTIVATION:
        idle["sage_act"] = "as in PGLBox, this layer has no use for it"
    if layer in NATIVE_LAYERS:
        idle["dense_lr"] = "as in PGLBox, this layer has no use for it"
    return idle


def _layer(given: Mapping[str, Any], sage_mode: bool, by_name: Mapping[str, Any]) -> str | None:
    if "gnn" in by_name:
        return by_name["gnn"] and str(by_name["gnn"])
    if not sage_mode:
        return None
    name = str(given.get("sage_layer_type", "LightGCN"))
    if name not in _LAYERS:
        note = ", which PGLBox cannot build either" if name == "Gatne" else ""
        raise ConfigError(f"sage_layer_type: expected one of {', '.join(_LAYERS)}, found {quoted(name)}{note}")
    return _LAYERS[name]
