"""The Graph that load_graph returns. It remembers how it was read, so that it can be the source of a run."""

from dataclasses import replace
from typing import Any

from pglite.graph.graph import Graph
from pglite.loaders.files.uris import storable
from pglite.loaders.inputs import Inputs
from pglite.loaders.load import Loaded
from pglite.options.inputs import INPUT_OPTIONS, InputOptions

# These options say how a run treats its input, and not what was read.
_NOT_ABOUT_THE_GRAPH = ("task", "threads", "nodes", "max_bad_rows", "bad_rows")


class LoadedGraph(Graph):
    def __init__(self, loaded: Loaded, options: InputOptions) -> None:
        graph = loaded.graph
        inputs = loaded.inputs
        super().__init__(graph, options.threads)
        # Only the names of the inputs are kept, so that a frame that was read can be freed, and a pickle has
        # no secrets.
        edges = [
            replace(each, data=each.name, options=storable(each.options), lone_nodes=(None, None))
            for each in inputs.edges
        ]
        nodes = [replace(each, data=each.name, options=storable(each.options)) for each in inputs.nodes]
        self._inputs = Inputs(edges, nodes, "<graph>", graph=graph, schema=loaded.schema)
        self._has_unread_verdicts = loaded.findings.has_unread_verdicts
        names = [name for name in INPUT_OPTIONS if name not in _NOT_ABOUT_THE_GRAPH]
        self._settings: dict[str, Any] = {name: getattr(options, name) for name in names}
