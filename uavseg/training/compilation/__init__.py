"""The compiled training step, and its check against the eager one."""
