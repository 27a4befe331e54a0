"""An error that leaves `with trace():` shows its report once, on Python 3.10 too."""

import pytest

PROGRAM = """
    import sys, threading, traceback
    import torch
    from autograd_lab import trace

    def fail():
        with trace():
            y = torch.ones(2, requires_grad=True).exp()
            y += 1
            y.sum().backward()

    def hook_that_shows_notes(kind, error, _traceback):
        print(error, *error.__notes__, file=sys.stderr)

    if sys.argv[1] == "hook":
        sys.excepthook = hook_that_shows_notes
    thread = threading.Thread(target=fail)
    thread.start()
    thread.join()
    print("in the main thread", file=sys.stderr)
    try:
        fail()  # caught, so never shown
    except RuntimeError:
        pass
    try:
        fail()
    except RuntimeError as error:
        raise error if sys.argv[1] == "hook" else ValueError("it led to this one")
"""


@pytest.mark.parametrize("way", ["plain", "hook"])
def test_an_uncaught_error_shows_its_report_once(folder, way):
    folder.write("main.py", PROGRAM)
    done = folder.python("main.py", way)
    in_thread, in_main = done.stderr.split("in the main thread")
    assert done.returncode == 1
    assert in_thread.count("exp saved its output") == 1
    assert in_main.count("exp saved its output") == 1
