"""The command line: it reads the arguments, shows progress and results, and chooses the exit code."""
