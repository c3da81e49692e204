import os

from gpu_check import Check, run_all


def test_one_failure_does_not_stop_the_rest(tmp_path):
    (tmp_path / "test_skipped.py").write_text("import pytest\ndef test():\n    pytest.skip()\n")
    checks = [
        Check("fails", ["-c", "raise SystemExit('why')"]),
        Check("skips", ["-m", "pytest", "-q", "-p", "no:cacheprovider", str(tmp_path / "test_skipped.py")]),
        Check("works", ["-c", "print('a table')"], prints_result=True),
    ]
    assert run_all(checks, os.environ, tmp_path, 60) == 1
    results = (tmp_path / "results.md").read_text()
    assert all(text in results for text in ("fails | FAILED", "skips | FAILED", "works | passed", "a table"))
    assert "why" in (tmp_path / "0.log").read_text()


def test_a_check_that_hangs_is_stopped(tmp_path):
    assert run_all([Check("hangs", ["-c", "import time; time.sleep(60)"])], os.environ, tmp_path, 0.2) == 1
    assert "not done after 0.2 s" in (tmp_path / "results.md").read_text()
