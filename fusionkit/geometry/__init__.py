"""Distances, kernels and neighbours between samples, however their views were given."""

from fusionkit.geometry.neighbors import Edges, Neighbors
from fusionkit.geometry.points import Points

__all__ = ["Edges", "Neighbors", "Points"]
