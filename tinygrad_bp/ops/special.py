"""Special functions, and the less common elementary ones."""
