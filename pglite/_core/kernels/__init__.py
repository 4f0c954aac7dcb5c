"""The compiled modules that train, smooth and rank vectors."""
