"""Learns a score for each relation and direction."""
