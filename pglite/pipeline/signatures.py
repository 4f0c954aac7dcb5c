"""Puts the options that pglite.config declares into a function's signature and help."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar, get_args

import msgspec

from pglite.config import InputOptions

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def showing_options(kind: type[InputOptions]) -> Callable[[FunctionT], FunctionT]:
    """A decorator for a function that ends in **options. It changes what help() shows, and not what a call does."""

    def decorate(function: FunctionT) -> FunctionT:
        signature = inspect.signature(function)
        *parameters, _ = signature.parameters.values()
        lines = [inspect.getdoc(function) or "", "", "Options, which are the command's flags with underscores:", ""]
        for field in msgspec.structs.fields(kind):
            parameters.append(inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default))
            _, meta = get_args(field.type)
            lines += [field.name, textwrap.indent(meta.description, "    ")]
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        function.__doc__ = "\n".join(lines)
        return function

    return decorate
