"""A run, from files to a published model. Start at `run` in train.py."""
