"""The SQL store: the only truth about sweeps, trials and results."""
