"""The tables of a run, and the trainers that fit them."""
