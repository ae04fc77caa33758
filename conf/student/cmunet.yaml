# CM-UNet: ResNet-18 with gated four-direction scans in the decoder.

name: cmunet
architecture: cmunet
pretrained: ${budget.downloads}
init: null
backbone: resnet18.a1_in1k
depths: [2, 9, 2, 2]  # Decoder blocks at strides 32 to 4. The authors' configuration has 2 at each
