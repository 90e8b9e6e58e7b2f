"""Rules that make a graph smaller and leave what it computes alone. None is needed for correctness."""
