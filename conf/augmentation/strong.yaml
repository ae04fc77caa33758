# Adds random gamma, tint, haze and blur, as in recipe=foundation.

distortion: 0.5
