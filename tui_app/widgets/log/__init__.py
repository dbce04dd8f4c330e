"""The parts of `LogView`."""
