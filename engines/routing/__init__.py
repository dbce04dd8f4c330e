"""Where a mixture of experts sends its tokens, from whatever records that."""
