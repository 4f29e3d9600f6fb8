"""A sweep: its file, its search, and the Ray jobs that carry it out."""
