"""Adjacency and walks."""
