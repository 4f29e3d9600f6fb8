"""From a sweep file to everything that it will compute, checked before Ray starts."""
