"""Scores of a model, its drift from another, and the HTML report."""
