"""Turns declared options into a command's flags."""

import argparse
from typing import Any

import msgspec

from pglite.methods.choice import METHODS, label_of
from pglite.options.declaration import Declaration, Declarations, Trait, flag, shown
from pglite.options.inputs import INPUT_OPTIONS


def add_flags(command: argparse.ArgumentParser, declarations: Declarations) -> None:
    """A flag that is not given stays out of the result, so that a config file's value holds."""
    inputs = command.add_argument_group("input options")
    for name, each in declarations.items():
        text = each.help
        if each.default is not None and not isinstance(each.default, bool):
            text += f" Default: {each.default}."
        for method in METHODS[1:]:
            if name in method.defaults:
                text += f" With {label_of(method)}: {shown(method.defaults[name])}."
        group = inputs if name in INPUT_OPTIONS else command
        group.add_argument(flag(name), help=text, default=argparse.SUPPRESS, **_how_to_read(each))
        if (
            "warm_start" in declarations
            and each.default is None
            and Trait.CHOSEN not in each.traits
            and name != "header"
        ):
            _add_undoing_flag(group, name)


def _add_undoing_flag(group: argparse._ActionsContainer, name: str) -> None:
    """--no-NAME takes back what a config or the last run has set."""
    nothing = "" if name == "slots" else None  # Slots that are not given are all slots.
    how = {"action": "store_const", "const": nothing, "default": argparse.SUPPRESS, "help": argparse.SUPPRESS}
    group.add_argument(flag(f"no_{name}"), dest=name, **how)  # type: ignore[arg-type]


def _how_to_read(declared: Declaration) -> dict[str, Any]:
    match declared.value_type:
        case msgspec.inspect.BoolType():
            return {"action": argparse.BooleanOptionalAction}
        case msgspec.inspect.IntType():
            return {"type": int, "metavar": "N"}
        case msgspec.inspect.FloatType():
            return {"type": float, "metavar": "X"}
        case msgspec.inspect.LiteralType(values=values):
            return {"choices": values, "type": type(values[0])}
    return {"metavar": "TEXT"}
