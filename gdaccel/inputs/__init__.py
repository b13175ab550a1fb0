"""The one place that recognises what the user passed, for every public call."""
