"""The parts that the weighters pool and gate, and the strategy auto, are built from."""
