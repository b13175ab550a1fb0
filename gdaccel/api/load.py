"""`load`: a saved model."""

from gdaccel.results.solution import Solution
from gdaccel.results.storage.model_file import read_model
from gdaccel.results.storage.writing import PathLike


def load(path: PathLike) -> Solution:
    """The model that `Solution.save` wrote.

    Raises
    ------
    ValueError
        If the file is damaged, is no model, or comes from a newer format.
    """
    return Solution(**read_model(path))
