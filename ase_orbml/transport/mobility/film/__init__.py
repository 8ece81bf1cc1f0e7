"""From a small amorphous film to the bulk: its disorder, its mobility and its levels."""
