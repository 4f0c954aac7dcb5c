"""From paths and objects to rows of cells."""
