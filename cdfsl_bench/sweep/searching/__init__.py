"""Which trial comes next, what it scores, and its row in the store."""
