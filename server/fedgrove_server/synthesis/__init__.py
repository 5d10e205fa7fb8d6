"""Tables of made-up people, drawn from a synopsis, on which an analysis can be rehearsed."""
