"""How each family's `config.json` becomes layers. `registry.py` lists them."""
