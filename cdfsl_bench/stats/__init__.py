"""Intervals, paired differences and tie groups."""
