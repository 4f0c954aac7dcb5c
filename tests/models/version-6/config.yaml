edges: [{name: buys, source: user, target: item, path: buys.tsv}]
nodes: nodes.csv
dim: 4
shards: 2
output_types: user
walks: 2
walk_length: 8
optimizer: adagrad
