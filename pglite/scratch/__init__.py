"""Arrays that do not fit in one process, and the workers that compute on them."""
