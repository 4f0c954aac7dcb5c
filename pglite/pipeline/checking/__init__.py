"""The profile of an input, what is odd in it, and how it has changed since an earlier one."""
