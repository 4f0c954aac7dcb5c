"""Paddle's and PGLBox's own formats. The names in __all__ are public."""

from pglite.paddle.selected_rows import SelectedRows, read_selected_rows, write_selected_rows
from pglite.paddle.tensors import read_tensor, write_tensor

__all__ = ["SelectedRows", "read_selected_rows", "read_tensor", "write_selected_rows", "write_tensor"]
