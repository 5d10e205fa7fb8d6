"""For methods whose score is not in log-odds: its moments, and a first guess at its risks."""
