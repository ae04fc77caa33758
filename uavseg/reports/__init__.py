"""HTML reports of runs and datasets, with their charts and example predictions."""
