"""Graph neural networks: encoders that mix a node's input with those of sampled neighbours, and their trainer."""
