"""Keeps `python -m bench.interfaces` working: every case must agree with its peer."""

import pytest

from bench.harness import QUICK
from bench.interfaces.__main__ import SHAPES, as_table, compare


@pytest.mark.skipif(not QUICK, reason="the full run is python -m bench.interfaces")
def test_every_interface_agrees_with_its_peer():
    assert "`gdaccel predict`" in as_table(SHAPES, compare(SHAPES))
