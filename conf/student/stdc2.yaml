# STDC2 with an FPN, the student of the MEKD paper.

name: stdc2  # Name of the network in run names
architecture: stdc_fpn  # Entry point in the group uavseg.architectures
pretrained: false  # Backbone weights: true downloads the published ones, false is random, and a path loads that file
init: null  # Model file or run directory to fine-tune. If the classes differ, the head is reinitialized
depths: [4, 5, 3]  # Blocks in each STDC stage
width: 256  # Channels of the FPN
