"""Writes pglite/pipeline/keywords.py, the declared options in the form that type checkers and editors read.

python scripts/make_keywords.py
"""

import json
from pathlib import Path

import msgspec

from pglite.methods.choice import train_options, validate_options
from pglite.options.declaration import Declaration, Trait, having
from pglite.options.inputs import INPUT_OPTIONS

PATH = Path(__file__).parents[1] / "pglite/pipeline/keywords.py"

HEAD = '''"""The options as keywords, for type checkers and editors. scripts/make_keywords.py writes this file."""

from collections.abc import Iterable
from os import PathLike
from typing import Literal, TypedDict

from pglite.model.model import Model
from pglite.sources import Source
'''
CLASSES = [
    ("InputKeywords", "TypedDict", INPUT_OPTIONS),
    ("ValidateKeywords", "InputKeywords", validate_options()),
    ("TrainKeywords", "ValidateKeywords", train_options()),
]
# From Python, these options take more than the text that their flags take.
WIDER_TYPES = (
    dict.fromkeys(having(train_options(), Trait.LIST), "str | Iterable[object]")
    | dict.fromkeys(having(train_options(), Trait.PATH), "str | PathLike[str]")
    | {"nodes": "Source", "warm_start": "str | PathLike[str] | Model"}
)
PLAIN_TYPES = {"BoolType": "bool", "IntType": "int", "FloatType": "float", "StrType": "str"}


def annotation_of(option: str, field: Declaration) -> str:
    kind = field.value_type
    if option in WIDER_TYPES:
        name = WIDER_TYPES[option]
    elif isinstance(kind, msgspec.inspect.LiteralType):
        name = f"Literal{json.dumps(kind.values)}"
    else:
        name = PLAIN_TYPES[type(kind).__name__]
    return f"{name} | None" if field.default is None else name


def source() -> str:
    lines = [HEAD.rstrip()]
    inherited = set()
    for name, base, declarations in CLASSES:
        lines += ["", "", f"class {name}({base}, total=False):"]
        for option, field in declarations.items():
            if option not in inherited:
                lines += [f"    {option}: {annotation_of(option, field)}"]
        inherited.update(declarations)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PATH.write_text(source())
