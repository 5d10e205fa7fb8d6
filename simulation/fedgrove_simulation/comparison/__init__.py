"""Running models on the same splits, and scoring them."""
