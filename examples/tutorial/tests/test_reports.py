"""Both tests write the same file. That does no harm until they run at the same time."""

import time
from pathlib import Path


def export(text):
    report = Path("report.csv")
    report.write_text(text)
    time.sleep(1.5)
    return report.read_text()


def test_daily_report():
    assert export("daily") == "daily"


def test_weekly_report():
    assert export("weekly") == "weekly"
