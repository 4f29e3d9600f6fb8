"""A search's trials and winners."""
