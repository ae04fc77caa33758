"""An extension of the paper: a frozen DINOv2 as a network, and as the teacher on unlabeled frames."""
