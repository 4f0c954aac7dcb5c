"""Turns the options declared in pglite.config into a command's flags."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, get_args

import msgspec
import typer

from pglite.config import InputOptions, describe, flag, value_type

Command = TypeVar("Command", bound=Callable[..., None])

_TYPES: dict[type, type] = {
    msgspec.inspect.BoolType: bool,
    msgspec.inspect.IntType: int,
    msgspec.inspect.FloatType: float,
}


def with_flags(kind: type[InputOptions]) -> Callable[[Command], Command]:
    """Replace a command's **flags by a flag for each option. A flag that is not given arrives as None."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
        fields = sorted(msgspec.structs.fields(kind), key=_is_input)
        command.__signature__ = signature.replace(parameters=[*own, *map(_parameter, fields)])  # type: ignore[attr-defined]
        return command

    return decorate


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _is_input(field: msgspec.structs.FieldInfo) -> bool:
    return field.name in InputOptions.__struct_fields__ and field.name != "threads"


def _parameter(field: msgspec.structs.FieldInfo) -> inspect.Parameter:
    info = value_type(field.type)
    python_type = _TYPES.get(type(info), str)
    name, text = flag(field.name), get_args(field.type)[1].description
    if python_type is bool:
        name += f"/--no-{name[2:]}"
    elif isinstance(info, msgspec.inspect.LiteralType):
        text += f" {describe(field.type).capitalize()}."
    if field.default is not None and python_type is not bool:
        text += f" Default: {field.default}."
    option = typer.Option(name, help=text, show_default=False, rich_help_panel="Input" if _is_input(field) else None)
    annotation = Annotated[python_type | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
