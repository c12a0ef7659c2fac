import io
import time

import pytest

from uqpop import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def written(monkeypatch, stream, patience):
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress, "PATIENCE", patience)
    monkeypatch.setenv("TERM", "xterm")
    with pytest.raises(KeyboardInterrupt), progress.working("Outer"), progress.working("Inner"):  # noqa: PT012
        time.sleep(0.1)
        raise KeyboardInterrupt
    return stream.getvalue()


def test_long_work_shows_its_outermost_label_on_a_terminal_also_after_an_interruption(monkeypatch):
    for _ in range(2):
        text = written(monkeypatch, Terminal(), 0)
        assert "Outer" in text
        assert "Inner" not in text


def test_what_is_counted_within_other_work_gets_its_own_line_while_it_lasts(monkeypatch):
    monkeypatch.setattr("sys.stderr", stream := Terminal())
    monkeypatch.setattr(progress, "PATIENCE", 0)
    monkeypatch.setenv("TERM", "xterm")
    with progress.showing("Outer"), progress.showing("Runs", None, 0, 1200) as job:
        job.advance(7)
        deadline = time.monotonic() + 20
        while "7/1200" not in stream.getvalue() and time.monotonic() < deadline:
            time.sleep(0.02)
    assert "Outer" in stream.getvalue()
    assert "7/1200" in stream.getvalue()


def test_work_goes_on_where_standard_error_is_closed_or_no_file(monkeypatch):
    (closed := io.StringIO()).close()
    for stream in closed, object(), None:
        monkeypatch.setattr("sys.stderr", stream)
        with progress.showing("Runs", None, 0) as job:
            job.advance(2)
        assert job.done == 2


def test_short_work_and_work_in_a_pipe_show_nothing(monkeypatch):
    assert written(monkeypatch, Terminal(), 60) == written(monkeypatch, io.StringIO(), 0) == ""
