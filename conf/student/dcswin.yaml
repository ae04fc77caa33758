# DC-Swin: Swin-Tiny with dense connections between scales.

name: dcswin
architecture: dcswin
pretrained: ${budget.downloads}
init: null
backbone: swin_tiny_patch4_window7_224.ms_in1k
