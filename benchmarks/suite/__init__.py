"""`auto` beside its alternatives, on six kinds of real data."""
