"""The one place that chooses a method, and the options of all of them."""

from collections.abc import Mapping
from typing import Any

from pglite.errors import ConfigError, DataError, quoted
from pglite.methods.gnn import GnnMethod
from pglite.methods.method import Method
from pglite.methods.ranking import RankingMethod
from pglite.methods.skipgram import SkipGramMethod
from pglite.options.declaration import Declarations, Trait, as_flag, declared, flag, having
from pglite.options.inputs import INPUT_OPTIONS
from pglite.options.run import RunOptions

# The first whose selector fits serves the run.
METHODS: list[type[Method[Any]]] = [
    RankingMethod,
    GnnMethod,
    SkipGramMethod,
]


def method_named(name: str) -> type[Method[Any]]:
    for method in METHODS:
        if method.name == name:
            return method
    raise DataError(f"expected a model of a method that this pglite has, found {quoted(name)}", advice="upgrade pglite")


def method_of(options: RunOptions) -> type[Method[Any]]:
    return next(method for method in METHODS if method.options_type is type(options))


def method_for(settings: Mapping[str, Any]) -> type[Method[Any]]:
    for method in METHODS:
        name, value = method.selector
        if settings.get(name) and value in (None, settings[name]):
            return method
    return METHODS[-1]


def selectors() -> list[str]:
    """The options that choose among the methods."""
    return list(dict.fromkeys(method.selector[0] for method in METHODS))


def train_options() -> Declarations:
    return {name: each for method in reversed(METHODS) for name, each in declared(method.options_type).items()}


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
    if values.get("epochs") == 0:  # No walk is made, so these must neither read files nor steer the smoothing.
        values = {name: value for name, value in values.items() if name not in having(own, Trait.STEERS)}
    options: RunOptions = method.options_type(**{**method.defaults, **values})
    return options


def label_of(method: type[Method[Any]]) -> str:
    name, value = method.selector
    return flag(name) if value is None else as_flag(name, value)


def _foreign(method: type[Method[Any]], name: str, value: object) -> ConfigError:
    if method is METHODS[-1]:
        owners = [label_of(each) for each in METHODS if name in declared(each.options_type)]
        return ConfigError(f"{flag(name)} needs {' or '.join(owners)}")
    typed = as_flag(name, value) if name in method.implied else flag(name)
    return ConfigError(f"{typed} cannot be used with {label_of(method)}, whose trainer has no such choice")
