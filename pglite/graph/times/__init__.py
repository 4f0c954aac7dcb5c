"""Edges with times: histories, their ages, and the cut between early and late."""
