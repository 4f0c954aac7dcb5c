"""Sparse tables and their snapshots."""
