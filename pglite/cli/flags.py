"""Turns the options declared in pglite.config into a command's flags."""

import argparse
from collections.abc import Collection
from typing import Any, get_args

import msgspec

from pglite.config import CHOSEN, GNN_DEFAULTS, InputOptions, flag, shown, value_type


def add_flags(command: argparse.ArgumentParser, kind: type[InputOptions], among: Collection[str] = ()) -> None:
    """Add a flag for each option of `kind`, or only for those `among` them.

    A flag that is not given stays out of the result, so that a config file's value holds.
    """
    inputs = command.add_argument_group("input options")
    for field in msgspec.structs.fields(kind):
        if among and field.name not in among:
            continue
        _, meta = get_args(field.type)
        text = meta.description
        if field.default is not None and not isinstance(field.default, bool) and field.name not in CHOSEN:
            text += f" Default: {field.default}."
        if field.name in GNN_DEFAULTS:
            text += f" With --gnn: {shown(GNN_DEFAULTS[field.name])}."
        group = inputs if field.name in InputOptions.__struct_fields__ else command
        group.add_argument(flag(field.name), help=text, default=argparse.SUPPRESS, **_how_to_read(field.type))
        if kind is not InputOptions and field.default is None and field.name != "header":
            _add_undoing_flag(group, field.name)


def _add_undoing_flag(group: argparse._ActionsContainer, name: str) -> None:
    """--no-NAME takes back what a config or the last run has set."""
    nothing = "" if name == "slots" else None  # Slots that are not given are all slots.
    how = {"action": "store_const", "const": nothing, "default": argparse.SUPPRESS, "help": argparse.SUPPRESS}
    group.add_argument(flag(f"no_{name}"), dest=name, **how)  # type: ignore[arg-type]


def _how_to_read(annotation: object) -> dict[str, Any]:
    match value_type(annotation):
        case msgspec.inspect.BoolType():
            return {"action": argparse.BooleanOptionalAction}
        case msgspec.inspect.IntType():
            return {"type": int, "metavar": "N"}
        case msgspec.inspect.FloatType():
            return {"type": float, "metavar": "X"}
        case msgspec.inspect.LiteralType(values=values):
            return {"choices": values, "type": type(values[0])}
    return {"metavar": "TEXT"}
