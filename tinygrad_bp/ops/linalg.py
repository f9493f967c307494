"""Linear algebra primitives."""
