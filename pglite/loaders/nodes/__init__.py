"""From rows of cells to nodes and their slots."""
