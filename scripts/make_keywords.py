"""Writes pglite/pipeline/keywords.py, the options of pglite.config in the form that type checkers and editors read.

python scripts/make_keywords.py
"""

import json
from pathlib import Path
from typing import get_args

import msgspec

from pglite.config import LISTS, PATHS, InputOptions, TrainOptions, ValidateOptions, value_type

PATH = Path(__file__).parents[1] / "pglite/pipeline/keywords.py"

HEAD = '''"""The options as keywords, for type checkers and editors. scripts/make_keywords.py writes this file."""

from collections.abc import Iterable
from os import PathLike
from typing import Literal, TypedDict

from pglite.model.model import Model
from pglite.sources import Source
'''
CLASSES = [
    ("InputKeywords", "TypedDict", InputOptions),
    ("ValidateKeywords", "InputKeywords", ValidateOptions),
    ("TrainKeywords", "ValidateKeywords", TrainOptions),
]
# From Python, these options take more than the text that their flags take.
WIDER_TYPES = (
    dict.fromkeys(LISTS, "str | Iterable[object]")
    | dict.fromkeys(PATHS, "str | PathLike[str]")
    | {"nodes": "Source", "warm_start": "str | PathLike[str] | Model"}
)
PLAIN_TYPES = {"BoolType": "bool", "IntType": "int", "FloatType": "float", "StrType": "str"}


def annotation_of(field: msgspec.structs.FieldInfo) -> str:
    kind = value_type(field.type)
    if field.name in WIDER_TYPES:
        name = WIDER_TYPES[field.name]
    elif isinstance(kind, msgspec.inspect.LiteralType):
        name = f"Literal{json.dumps(kind.values)}"
    else:
        name = PLAIN_TYPES[type(kind).__name__]
    return f"{name} | None" if field.default is None else name


def source() -> str:
    lines = [HEAD.rstrip()]
    inherited = set()
    for name, base, kind in CLASSES:
        lines += ["", "", f"class {name}({base}, total=False):"]
        for field in msgspec.structs.fields(kind):
            if field.name not in inherited:
                _, meta = get_args(field.type)
                lines += [f"    {field.name}: {annotation_of(field)}", f'    """{meta.description}"""']
        inherited.update(kind.__struct_fields__)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PATH.write_text(source())
