# The network of recipe=realtime: a small U-Net at stride 4.

name: realtime
architecture: realtime
pretrained: false
init: null
width: 16  # Channels at stride 4
