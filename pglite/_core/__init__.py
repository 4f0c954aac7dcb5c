"""Kernels, compiled from pyx/. They check nothing: their callers do."""
