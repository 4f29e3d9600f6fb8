"""The table that every view shows, and the words under it."""
