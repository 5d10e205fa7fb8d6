"""A site: its table, its leaf, and the gate that everything outgoing passes."""
