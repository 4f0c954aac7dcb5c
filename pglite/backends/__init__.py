"""Where tables live and work runs: on threads, on a GPU, or on Ray. Only the chosen one is imported."""
