"""A pytest plugin that skips what needs a library that is not installed, such as Polars or Dask."""

import re
from importlib.util import find_spec

import pytest

_MISSING = re.compile(r"ModuleNotFoundError: No module named '(\w+)")


def _skipped_if_missing(report):
    if report.failed and (missing := _MISSING.search(report.longreprtext)) and not find_spec(missing[1]):
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, f"needs {missing[1]}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _skipped_if_missing((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _skipped_if_missing((yield))
