"""Rules for what a target or an opset does not take: each finds an obstacle and, if it can, an equivalent."""
