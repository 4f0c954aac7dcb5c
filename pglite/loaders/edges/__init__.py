"""From rows of cells to edges."""
