"""Which trial comes next, what it scores, and the books on it."""
