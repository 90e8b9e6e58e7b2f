"""Object detectors: what they emit, and how that becomes boxes."""
