"""General-purpose utilities, independent of segmentation."""
