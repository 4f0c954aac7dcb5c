"""A run that is divided among the workers of a Ray cluster."""
