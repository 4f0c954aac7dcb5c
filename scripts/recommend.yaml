# Ranking by walks, for a GPU or for workers. On one machine, --task recommend is faster and better.
edges:
  - {source: user, target: item, path: ../data/buys.tsv}
metapaths: user-item-user
exclude_pairs: [user-user, item-item]  # only users are scored against items
shared_table: true
loss: nce
temperature: 1
negatives: 100
negative_power: 0  # uniform, so that scores keep popularity
weight_decay: 0.8
walks: 180
walk_length: 16
window: 7
smooth: 0
