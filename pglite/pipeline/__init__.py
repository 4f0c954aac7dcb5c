"""A run, from files to a published model."""
