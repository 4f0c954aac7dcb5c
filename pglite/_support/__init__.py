"""Plumbing that every layer may use: arrays, atomic files, threads and memory, signals."""
