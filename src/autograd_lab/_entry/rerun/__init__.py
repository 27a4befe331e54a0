"""The processes behind `fix` and `compare`.

The command holds a `Runner`. That starts a `server`, which imports torch once and forks a `worker`
for each run. Where forking is not safe, the server starts each worker afresh.
"""
