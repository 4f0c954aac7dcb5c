"""The tables of a run, the encoder that makes vectors of their rows, and the trainers that fit them."""
