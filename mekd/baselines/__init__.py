"""The networks that the MEKD paper compares itself with (Tables 1 and 2)."""
