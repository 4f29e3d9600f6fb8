"""From unlabelled images to labels and counts: which to label, the table that holds them, and what they show."""
