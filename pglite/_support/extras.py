"""Optional dependencies, which are imported on first use."""

import importlib
from typing import Any

from pglite.errors import ConfigError


def require(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        reason = str(error).strip().partition("\n")[0]
        raise ConfigError(
            f'{purpose} needs the {extra} extra ({reason}); in a clone of pglite, run pip install ".[{extra}]"'
        ) from None
