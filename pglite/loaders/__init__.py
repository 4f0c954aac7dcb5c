"""Reads edge and node files into a graph, and reports what is wrong with them. Start reading at load.py."""
