"""Predicts the memory and step time of a Megatron launch. docs/simulator.md has the formulas."""
