"""Procedurally generated scenes, for demos and tests without a downloaded data set."""
