# Your own network. Add its options as +student.NAME=VALUE.

_target_: ???  # Dotted path of a class or function that takes num_classes and the options
name: custom
architecture: ${._target_}
pretrained: false
init: null
