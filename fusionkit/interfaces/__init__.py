"""The abstract class of each kind of component."""
