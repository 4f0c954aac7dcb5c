"""The trainer of --task recommend. docs/recommend.md explains its method."""
