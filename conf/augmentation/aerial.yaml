# Adds vertical flips and quarter turns, for images that look straight down.

vertical_flip: 0.5
rotate90: 1.0
