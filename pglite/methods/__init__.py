"""The ways to learn vectors. Each is one file, and has one line in choice.py."""
