"""The model in memory: graphs, nodes, values, tensors and symbolic dimensions."""
