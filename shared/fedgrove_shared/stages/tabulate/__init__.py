"""Table 1 as it is counted with exact sums. Its sums ride in the synopsis's two rounds."""
