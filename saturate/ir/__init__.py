"""The array IR: types, index maps, programs and the values that build them."""
