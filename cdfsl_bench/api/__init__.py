"""What the commands do, as Python calls. The top package exports the public ones."""
