"""What skip-gram and GNNs share: both learn from the pairs of nodes that lie close together on walks."""
