"""An option is a field of a dataclass. Flags, YAML keys, signatures and checks all come from that one declaration."""

import dataclasses
import difflib
import enum
import os
import reprlib
import shlex
import sys
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias, dataclass_transform

import msgspec
import numpy as np

from pglite.errors import ConfigError, printable, quoted, without_secrets


class Trait(enum.Flag):
    """What shared code has to know about an option."""

    NONE = 0
    LIST = enum.auto()  # A config or a call may give a real list, instead of text with commas.
    PATH = enum.auto()
    LAYOUT = enum.auto()  # It says how an edge file is written.
    VALIDATES = enum.auto()  # It is no input option, but validate takes it too.
    ON_EDGES = enum.auto()  # This and the next four say what must be there for it to act.
    ON_NODE_FILE = enum.auto()
    ON_SLOTS = enum.auto()
    ON_OUTPUT = enum.auto()
    ON_TRAINING = enum.auto()
    STEERS = enum.auto()  # It decides where walks go.
    OBJECTIVE = enum.auto()  # The effort that pglite chooses suits only its default.
    CHOSEN = enum.auto()  # If it is not given, the method may choose it from the graph.
    FIXED = enum.auto()  # It decides what a stored row means, so a warm start cannot change it.
    ONE_RUN = enum.auto()  # A warm start does not take it over, since it is about one machine or one night.
    IN_MEMORY = enum.auto()  # With any value but its default, a run needs the whole graph in one process.
    NEUTRAL = enum.auto()  # A run may be resumed with another value.


NO_DEFAULT = dataclasses.MISSING  # Each method that takes the option gives it a value.
ABOVE_0 = sys.float_info.min


class Declaration(NamedTuple):
    help: str
    traits: Trait
    within: tuple[float, float] | None
    needs: str | None  # It has no effect without that option.
    suits: str | None  # It was set to suit that option, so a warm start drops it once that changes.
    type: Any = None
    default: Any = None  # It is None where there is none.

    @property
    def value_type(self) -> msgspec.inspect.Type:
        """Its type, without the None that stands for "not given"."""
        info = msgspec.inspect.type_info(self.type)
        return info.types[0] if isinstance(info, msgspec.inspect.UnionType) else info

    @property
    def values(self) -> str:
        """The values that it takes, in words."""
        low, high = self.within or (0, 0)
        match self.value_type:
            case msgspec.inspect.IntType():
                return f"a whole number from {low:,} to {high:,}"
            case msgspec.inspect.FloatType() if low == ABOVE_0:
                return f"a number above 0, up to {high:g}"
            case msgspec.inspect.FloatType():
                return f"a number from {low:g} to {high:g}"
            case msgspec.inspect.LiteralType(values=values):
                return f"one of {', '.join(map(str, values))}"
            case msgspec.inspect.BoolType():
                return "true or false"
        return "text"


Declarations: TypeAlias = Mapping[str, Declaration]


def option(
    default: object,
    text: str,
    traits: Trait = Trait.NONE,
    within: tuple[float, float] | None = None,
    needs: str | None = None,
    suits: str | None = None,
) -> Any:
    """The value of a field of Options. `text` is its help."""
    return dataclasses.field(default=default, metadata={"": Declaration(text, traits, within, needs, suits)})


@dataclass_transform(kw_only_default=True, frozen_default=True)
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Options:
    """Each subclass is a frozen dataclass, whose fields are made by `option`."""

    def __init_subclass__(cls) -> None:
        # Methods that nothing calls would take longer to generate than the rest of a module takes to import.
        dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)

    def __post_init__(self) -> None:
        for name, reason in self.idle().items():
            value = getattr(self, name)
            if value != declared(type(self))[name].default:
                raise ConfigError(f"{flag(f'no_{name}' if value is False else name)} {reason}")

    def idle(self) -> dict[str, str]:
        """The options that the others leave without effect. Each has the words that refuse it, unless it is unset."""
        needs = {name: each.needs for name, each in declared(type(self)).items()}
        return {name: f"needs {flag(needed)}" for name, needed in needs.items() if needed and not getattr(self, needed)}

    def changed(self, trait: Trait) -> list[str]:
        """The options with that trait that are not at their defaults."""
        own = having(declared(type(self)), trait)
        return [name for name, each in own.items() if getattr(self, name) != each.default]


# Every check of an option asks for the declarations, so each class is read once.
_DECLARED: dict[type[Options], Declarations] = {}


def declared(kind: type[Options]) -> Declarations:
    if kind not in _DECLARED:
        _DECLARED[kind] = {
            field.name: field.metadata[""]._replace(
                type=field.type, default=None if field.default is NO_DEFAULT else field.default
            )
            for field in dataclasses.fields(kind)
        }
    return _DECLARED[kind]


def having(declarations: Declarations, trait: Trait) -> Declarations:
    return {name: each for name, each in declarations.items() if each.traits & trait}


def only(declarations: Declarations, names: Collection[str]) -> Declarations:
    return {name: each for name, each in declarations.items() if name in names}


def check_options(
    declarations: Declarations, given: Mapping[str, object], *, from_text: bool = False
) -> dict[str, Any]:
    """Check names, types and ranges. `from_text` lets a string spell a number, since YAML reads 1e-3 as a string."""
    checked: dict[str, Any] = {}
    for name, value in given.items():
        if name == "no_gate" and isinstance(value, bool) and "gate" in declarations:  # The flag is known by this name.
            name, value = "gate", not value
        if name not in declarations:
            near = difflib.get_close_matches(str(name), declarations, n=1)
            advice = f"did you mean {near[0]}?" if near else f"the options are {', '.join(declarations)}"
            raise ConfigError(f"unknown option {quoted(str(name))}", advice=advice)
        own = declarations[name]
        if value is None and Trait.CHOSEN in own.traits:
            continue
        value = _as_builtin(name, own, value)
        annotation = own.type | None if own.default is None else own.type
        try:
            checked[name] = msgspec.convert(value, annotation, strict=not from_text)
        except msgspec.ValidationError:
            # A list of paths may hold a URI's secrets.
            raise refusal(name, own.values, type(value).__name__ if Trait.PATH in own.traits else value) from None
        if own.within and checked[name] is not None and not own.within[0] <= checked[name] <= own.within[1]:
            raise refusal(name, own.values, value)
    return checked


def _as_builtin(name: str, own: Declaration, value: object) -> object:
    """Turn a NumPy scalar into Python's, and a path or a list of names into text. Anything else stays as it is."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if Trait.LIST not in own.traits or value is None:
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


def names_in(text: str) -> list[str]:
    """The distinct names in a list with commas, in their order."""
    names = [name.strip() for name in text.split(",")]
    return list(dict.fromkeys(name for name in names if name))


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


def refusal(name: str, expected: str, found: object) -> ConfigError:
    # A value that is not text is shortened and escaped in the same way, but loses the quotes.
    excerpt = quoted(without_secrets(found)) if isinstance(found, str) else quoted(reprlib.repr(found))[1:-1]
    return ConfigError(f"expected {expected}, found {excerpt}", subject=flag(name))
