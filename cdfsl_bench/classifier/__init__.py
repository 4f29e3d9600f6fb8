"""A classifier for one labelled set: fitting, cross-validation and its file."""
