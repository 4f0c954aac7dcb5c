"""Relations, and the edges that have them."""
