"""A thin writer for each format."""
