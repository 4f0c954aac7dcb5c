"""How a run read its node files, which its model keeps."""

import msgspec


class NodeSchema(msgspec.Struct, frozen=True):
    """What was settled about a run's node files."""
