"""A sweep in one file, for `export` and `import`."""
