"""What --task recommend learns from times. docs/reference/histories.md explains its method."""
