"""Hopper's tiles for products with several tokens. The weights are decoded in registers, as left operands."""
