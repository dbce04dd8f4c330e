"""Reading logs of any size without loading them."""
