# Half a cosine period down to zero.
defaults:
  - default
  - _self_

name: cosine
