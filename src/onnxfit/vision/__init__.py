"""Models that look at pictures: what their outputs mean, and how that becomes detections."""
