"""Files to a Graph and a Report."""
