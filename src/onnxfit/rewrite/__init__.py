"""Rules, and the one driver that applies them."""
