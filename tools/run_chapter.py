"""Run one chapter without building the book, and print what its cells show."""

import argparse
import base64
import re
import sys
import time
from pathlib import Path

from myst_nb.core.read import read_myst_markdown_notebook
from nbclient import NotebookClient

from book_tools.execute import PATIENCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chapter", type=Path)
    parser.add_argument("--out", type=Path, help="a folder for the figures")
    args = parser.parse_args()
    notebook = read_myst_markdown_notebook(args.chapter.read_text(encoding="utf-8"))
    start = time.perf_counter()
    NotebookClient(notebook, allow_errors=True, timeout=1200, **PATIENCE).execute()
    failures = 0
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for number, cell in enumerate(cells, 1):
        print(f"--- cell {number}: {cell.source.splitlines()[0]}")
        for output in cell.outputs:
            data = output.get("data", {})
            if output.output_type == "error":
                failures += 1
                print(re.sub(r"\x1b\[[\d;]*m", "", "\n".join(output.traceback)))
            else:
                print(output.get("text", data.get("text/plain", "")).rstrip())
            if args.out and "image/png" in data:
                args.out.mkdir(parents=True, exist_ok=True)
                (args.out / f"cell-{number}.png").write_bytes(base64.b64decode(data["image/png"]))
    print(f"{len(cells)} cells, {failures} failed, {time.perf_counter() - start:.0f} s")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
