"""A drone detector that trains on videos with boxes, and reads past frames. It is not part of the paper."""
