"""From the store to one `Table`."""
