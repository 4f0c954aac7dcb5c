"""Node features as vectors: their scales, their principal components, and how far the edges bear them out."""
