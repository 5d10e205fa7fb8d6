"""A fitted model: its scorer, its calibration and its table of terms."""
