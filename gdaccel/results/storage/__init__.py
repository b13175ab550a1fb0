"""The saved format of a model."""
