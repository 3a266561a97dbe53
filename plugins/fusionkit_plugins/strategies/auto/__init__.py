"""The default strategy: stages of training, and the plain predictor that they produce."""

from fusionkit_plugins.strategies.auto.strategy import Automatic

__all__ = ["Automatic"]
