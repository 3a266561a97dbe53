from __future__ import annotations

import abc

from fusionkit.interfaces.component import Component
from fusionkit.optimize.problem import Problem, Solution


class Solver(Component):
    """Minimises a :class:`Problem`.

    The problem offers ``gradient`` for its smooth part and ``proximal_operator()`` for the loss
    and the constraint together. A solver that needs more of the loss calls :meth:`require`.
    """

    kind = "solver"

    @abc.abstractmethod
    def solve(self, problem: Problem) -> Solution:
        """Iterate from ``problem.initial``, and report honestly whether that converged."""
