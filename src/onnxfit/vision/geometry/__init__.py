"""What a detection has beside its box: one file for each kind, with its decoding, drawing, text and measure."""
