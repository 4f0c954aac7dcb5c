edges:
  - {name: buys, source: user, target: item, path: buys.tsv}
  - {name: follows, source: user, target: user, path: follows.tsv}
nodes: nodes.tsv
float_features: price:1
