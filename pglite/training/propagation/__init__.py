"""The trainer of --task recommend. docs/reference/recommend.md explains its method."""
