"""Tables in shard actors and training on worker actors. Ray does the placing, moving and watching."""
