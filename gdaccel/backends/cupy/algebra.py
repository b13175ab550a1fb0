"""The two O(n³) steps of a fit, which on the host would outlast a wide pass on the card."""

import numpy as np

from gdaccel.backends.cupy.card import Card
from gdaccel.backends.cupy.transfer import Transfer
from gdaccel.core.rows import Floats


class CardAlgebra:
    def __init__(self, card: Card, transfer: Transfer) -> None:
        self._card, self._transfer = card, transfer
        self.smallest = card.tuning.smallest_card_factor

    def cholesky(self, symmetric: Floats) -> Floats | None:
        from cupyx import errstate

        # CuPy otherwise ignores cuSOLVER's status.
        with self._card.selected(), errstate(linalg="raise"):
            try:
                lower = self._card.xp.linalg.cholesky(self._transfer.upload(symmetric, np.float64))
            except np.linalg.LinAlgError:
                return None
            return lower.get().T

    def inverse(self, triangle: Floats) -> Floats:
        from cupyx.scipy.linalg import solve_triangular

        with self._card.selected():
            identity = self._card.xp.eye(len(triangle), order="F")
            placed = self._transfer.upload(triangle, np.float64)
            return solve_triangular(placed, identity, overwrite_b=True).T.get().T
