"""With exact sums: keeping counts of 1 to 9 people out of all that a run writes or sends."""
