"""Taking a model to TensorRT: profiles, engine records, and bundles for a board."""
