"""The backend for graphs that do not fit in one process: on disk, or on the workers of a cluster."""
