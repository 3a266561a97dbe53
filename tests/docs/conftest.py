import pytest
from matplotlib import pyplot


@pytest.fixture(autouse=True)
def _closed_figures():
    """A page leaves its figures open, and matplotlib warns once they add up."""
    yield
    pyplot.close("all")
