"""The stages that turn trained rows into vectors. Start at stage.py."""
