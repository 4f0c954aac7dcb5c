"""Paddle's and PGLBox's own formats."""
