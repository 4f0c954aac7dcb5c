"""The one place that chooses a method, and the options of all of them."""

import pkgutil
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pglite.errors import ConfigError, DataError, quoted
from pglite.methods.method import Method
from pglite.options.declaration import Declarations, Trait, as_flag, declared, flag, having
from pglite.options.inputs import INPUT_OPTIONS
from pglite.options.run import RunOptions

# The first is the default. Where the selectors of several fit, the last of them serves the run.
_NAMES = [
    "pglite.methods.skipgram:SkipGramMethod",
    "pglite.methods.gnn:GnnMethod",
    "pglite.methods.ranking:RankingMethod",
]
METHODS: list[type[Method[Any]]] = [pkgutil.resolve_name(name) for name in _NAMES]


def method_named(name: str) -> type[Method[Any]]:
    for method in METHODS:
        if method.name == name:
            return method
    raise DataError(f"expected a model of a method that this pglite has, found {quoted(name)}", advice="upgrade pglite")


def method_of(options: RunOptions) -> type[Method[Any]]:
    by_type: dict[type, type[Method[Any]]] = {method.options_type: method for method in METHODS}
    return by_type[type(options)]


def method_for(settings: Mapping[str, Any]) -> type[Method[Any]]:
    for method in METHODS[::-1]:
        name, value = method.selector
        if settings.get(name) and value in (None, settings[name]):
            return method
    return METHODS[0]


def selectors() -> list[str]:
    """The options that choose among the methods."""
    return list(dict.fromkeys(method.selector[0] for method in METHODS))


def train_options() -> Declarations:
    return {name: each for method in METHODS for name, each in declared(method.options_type).items()}


def validate_options() -> Declarations:
    return {**INPUT_OPTIONS, **having(train_options(), Trait.VALIDATES)}


def defaults_of(method: type[Method[Any]]) -> dict[str, Any]:
    return {name: each.default for name, each in declared(method.options_type).items()} | dict(method.defaults)


def options_from(given: Mapping[str, Any]) -> RunOptions:
    """The full options for those that a user gave. One that the method does not declare is refused."""
    method = method_for(given)
    own = declared(method.options_type)
    for name, value in given.items():
        is_unset = value is None or (value is False and name not in method.implied)
        if name not in own and not is_unset and value != method.implied.get(name):
            raise _foreign(method, name, value)
    values = {name: value for name, value in given.items() if name in own and value is not None}
    options: RunOptions = method.options_type(**{**method.defaults, **values})
    # If nothing is trained, these must neither read files nor steer the smoothing.
    return (
        options
        if options.trains
        else replace(options, **{name: each.default for name, each in having(own, Trait.STEERS).items()})
    )


def label_of(method: type[Method[Any]]) -> str:
    name, value = method.selector
    return flag(name) if value is None else as_flag(name, value)


def _foreign(method: type[Method[Any]], name: str, value: object) -> ConfigError:
    if method is METHODS[0]:
        owners = [label_of(each) for each in METHODS if name in declared(each.options_type)]
        return ConfigError(f"{flag(name)} needs {' or '.join(owners)}")
    typed = as_flag(name, value) if name in method.implied else flag(name)
    return ConfigError(f"{typed} cannot be used with {label_of(method)}, which {method.limits}")
