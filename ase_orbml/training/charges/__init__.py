"""Training of the charge model."""
