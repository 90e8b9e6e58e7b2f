"""What onnxfit refuses to go beyond. Each is well above what real models need; docs/limits.md lists them."""

MOST_NODES = 500_000
MOST_NESTING = 16  # Subgraphs within subgraphs.
MOST_FOLDED_BYTES = 1 << 30
MOST_GENERATED_ELEMENTS = 1 << 28
MOST_RUN_BYTES = 1 << 32  # Of one inner tensor of a model that is run for verification.
MOST_SEARCH_BYTES = 1 << 28  # Of the live tensors, by estimate, at input sizes that onnxfit chose.
MOST_EDGES = 48  # Samples at the edges, in one verification.
MOST_EDGE_SECONDS = 20  # For one run on an empty input, where ONNX Runtime can loop for ever.
MOST_BATCH = 1024  # Of `adapt`. nvinfer takes no more.
MOST_PIXELS = 1 << 27
MOST_ARRAY_BYTES = 1 << 32  # Of the arrays in one file of inputs or outputs.
MOST_HELD_OUT = 32  # Of the samples for a quantisation. Their outputs stay in memory.
MOST_SAMPLE_PICTURES = 32  # Of one folder. Every sample and its outputs stay in memory.
