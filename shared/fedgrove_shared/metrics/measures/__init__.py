"""How each type of outcome is summed, and which figures judge it."""
