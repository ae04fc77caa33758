# Semantic expert with self-attention.

_target_: mekd.experts.transformer.TransformerExpert
depth: 2
heads: 5  # Number of attention heads; must divide expert.width
reduction: 2  # Spatial reduction factor of keys and values
