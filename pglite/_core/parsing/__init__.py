"""The compiled modules that read and write text."""
