"""Runs a planetrun command that stops when its parent dies, which closes its standard input."""

import os
import runpy
import signal
import threading


def _stop_at_end_of_input() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_at_end_of_input, daemon=True).start()
    runpy.run_module("planetrun", run_name="__main__")
