"""Ray: starting it, its nodes, and the workers that run jobs."""
