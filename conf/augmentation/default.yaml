# The recipe's own augmentation. The other options add to it, and combine as in augmentation=[aerial,strong].
{}
