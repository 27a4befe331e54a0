"""Follow a program into the processes that it starts.

The process that the command starts in is the root. It makes a `RunFolder`, and names it in the
environment. Each process that imports torch traces itself and leaves a `Record` there, and the
root merges them.

| A process that comes from | is reached by |
|---|---|
| a new Python | `startup/sitecustomize.py`, which `launches.py` keeps on `PYTHONPATH` |
| a fork, or `multiprocessing` | `lifecycle.py` |
| a command, or the root's own `exec` | the same as a new Python, while `supervisor.py` waits |
"""
