"""Puts the options that are declared into a function's signature and help."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from pglite.options.declaration import Declarations

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def showing_options(declarations: Declarations) -> Callable[[FunctionT], FunctionT]:
    """A decorator for a function that ends in **options. It changes what help() shows, and not what a call does."""

    def decorate(function: FunctionT) -> FunctionT:
        signature = inspect.signature(function)
        *parameters, _ = signature.parameters.values()
        lines = [inspect.getdoc(function) or "", "", "Options, which are the command's flags with underscores:", ""]
        for name, each in declarations.items():
            parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=each.default))
            lines += [name, textwrap.indent(each.help, "    ")]
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        function.__doc__ = "\n".join(lines)
        return function

    return decorate
