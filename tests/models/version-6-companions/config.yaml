edges: [{name: buys, source: user, target: item, path: buys.tsv}]
nodes: nodes.csv
dim: 4
shards: 2
task: recommend
