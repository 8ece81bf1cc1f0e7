"""The charge model: partial charges from a bond graph."""
