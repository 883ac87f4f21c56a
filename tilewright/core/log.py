"""The `tilewright` logger, and the handler that the commands use to show its messages."""

import logging
import sys

log = logging.getLogger("tilewright")


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # On a terminal the message replaces the progress line, which is then drawn again below it.
        clear_line = "\r\x1b[K" if sys.stderr.isatty() else ""
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        print(f"{clear_line}{prefix}{record.getMessage()}", file=sys.stderr, flush=True)


_STDERR = _StderrHandler()


def log_to_stderr() -> None:
    """Show every message on stderr. Only programs call this; library code leaves logging alone."""
    log.addHandler(_STDERR)
    log.setLevel(logging.INFO)
    log.propagate = False


def logs_to_terminal() -> bool:
    """Return whether a program shows the messages on a terminal, where a line can be redrawn."""
    return _STDERR in log.handlers and sys.stderr.isatty()
