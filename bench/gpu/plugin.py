"""A pytest plugin for a borrowed machine: it skips tests that lack a library, and logs failures at once."""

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


def pytest_runtest_logreport(report):
    # pytest lists failures as it ends, which a run that is stopped at its time limit may never reach.
    if report.failed:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)
