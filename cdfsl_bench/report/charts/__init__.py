"""A table's figures, as PDF."""
