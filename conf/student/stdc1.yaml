# STDC1 with an FPN.
defaults:
  - stdc2
  - _self_

name: stdc1
depths: [2, 2, 2]
