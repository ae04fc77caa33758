"""MEKD-UAVSeg: distillation of Transformer and Mamba experts into a small CNN for aerial segmentation.

Equation and table numbers refer to the paper. Tensor shapes use N for the batch size, K for the number of
classes, C for channels, E for the number of experts, H and W for the crop size, and h and w for the size of a
feature map. A cell is one position of the logits, which covers 4×4 pixels.
"""
