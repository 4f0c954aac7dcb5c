"""Reads a YAML config as plain values."""

from pathlib import Path
from typing import Any

import yaml

from pglite.errors import ConfigError, quoted

_MAX_BYTES = 1 << 20


class _Loader(yaml.SafeLoader):
    """A safe loader that also refuses repeated keys and aliases that expand without bound."""

    def construct_document(self, node: yaml.Node) -> Any:
        _check_expanded_size(node)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:  # PyYAML would silently keep the last of two equal keys.
            if isinstance(key.value, str) and key.value in seen:
                raise ConfigError(f"line {key.start_mark.line + 1}: found the key {quoted(key.value)} twice")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


# A value such as 2026-01-05 is the name of a folder here, so it stays a string.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_config(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ConfigError(f"expected a config of at most {_MAX_BYTES:,} bytes")
        with path.open("rb") as file:
            config = yaml.load(file, _Loader)
    except OSError as error:
        raise ConfigError(str(error.strerror)) from None
    except ConfigError:
        raise
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ConfigError(f"not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(config, dict):
        raise ConfigError(f"expected a mapping with the key edges, found {type(config).__name__}")
    return {str(key): value for key, value in config.items()}


def _check_expanded_size(root: yaml.Node) -> None:
    """Refuse a config that is too large once its aliases are expanded.

    A few lines of nested aliases can stand for billions of values, and an alias inside its own anchor never ends.
    """
    pending = [root]
    size = 0
    while pending:
        node = pending.pop()
        size += len(node.value)
        if size > _MAX_BYTES:
            raise ConfigError(
                f"line {node.start_mark.line + 1}: expected a config of at most {_MAX_BYTES:,} bytes, "
                "found aliases that stand for more"
            )
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            pending += [part for pair in node.value for part in pair]
