"""Models as Hugging Face stores them."""
