# The network of recipe=video: that of student=realtime to locate objects, and a classifier for their patches.

name: video
architecture: video
pretrained: false
init: null
width: 16  # Channels at stride 4
classifier_width: 16  # Channels of the classifier at stride 2
