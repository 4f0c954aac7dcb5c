"""The backend for graphs that do not fit in memory."""
