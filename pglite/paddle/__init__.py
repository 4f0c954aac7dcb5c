"""Reads and writes Paddle's and PGLBox's own formats. The names in __all__ are public."""

from pglite.paddle.pglbox_table import read_pglbox_table
from pglite.paddle.selected_rows import SelectedRows, read_selected_rows, write_selected_rows
from pglite.paddle.tensors import read_tensor, write_tensor

__all__ = [
    "SelectedRows",
    "read_pglbox_table",
    "read_selected_rows",
    "read_tensor",
    "write_selected_rows",
    "write_tensor",
]
