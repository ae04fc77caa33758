"""A small drone detector for native-resolution video, and its training. It is not part of the paper."""
