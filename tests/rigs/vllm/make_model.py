#!/usr/bin/env python3
"""Write a tiny Mixtral config and a character tokenizer to DIR. It needs --load-format dummy."""

import sys

from tokenizers import Tokenizer, decoders, models
from transformers import MixtralConfig, PreTrainedTokenizerFast

if len(sys.argv) != 2:
    sys.exit("usage: make_model.py DIR")

# Printable ASCII only, one token a character, so random prompts keep their length when re-encoded.
symbols = ["<unk>", "<s>", "</s>", "\n", *map(chr, range(32, 127))]
core = Tokenizer(models.BPE({symbol: i for i, symbol in enumerate(symbols)}, [], unk_token="<unk>"))
core.decoder = decoders.Fuse()
tokenizer = PreTrainedTokenizerFast(
    tokenizer_object=core, unk_token="<unk>", bos_token="<s>", eos_token="</s>"
)
tokenizer.chat_template = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
)
tokenizer.save_pretrained(sys.argv[1])

MixtralConfig(
    architectures=["MixtralForCausalLM"],
    vocab_size=len(symbols),
    hidden_size=128,
    intermediate_size=128,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    num_local_experts=8,
    num_experts_per_tok=2,
    max_position_embeddings=4096,
    dtype="float32",
).save_pretrained(sys.argv[1])
