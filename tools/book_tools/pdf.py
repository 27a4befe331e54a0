"""Join the built pages into one, and print it with Chromium."""

import sys
from collections.abc import Iterator, Mapping
from html import escape
from io import BytesIO
from pathlib import Path

from bs4 import BeautifulSoup, Tag
from playwright.sync_api import Browser, sync_playwright
from pypdf import PdfReader

from book_tools import ROOT, SITE
from book_tools.chromium import MISSING, find_chromium

_FOOTER = '<div class="pageNumber" style="font:9px sans-serif;margin:auto"></div>'


def _pages(site: Path) -> Iterator[tuple[str, BeautifulSoup]]:
    """Read the pages in the book's order."""
    name = "index"
    while name:
        html = (site / "chapters" / f"{name}.html").read_text(encoding="utf-8")
        page = BeautifulSoup(html, "html.parser")
        yield name, page
        following = page.select_one("link[rel=next]")
        name = Path(str(following["href"])).stem if following else ""


def _article(name: str, page: BeautifulSoup) -> Tag:
    """Take a page's article, with its links turned to places in the one document."""
    (article,) = page.select("article.bd-article")
    for unwanted in article.select(".headerlink"):
        unwanted.decompose()
    for section in article.select("[id]:not(svg *, .cell_output *)"):
        section["id"] = f"{name}--{section['id']}"
    for link in article.select("a[href]:not([href*='://'])"):
        file, _, anchor = str(link["href"]).partition("#")
        if file and (file.startswith("../") or not file.endswith(".html")):
            link.unwrap()
        else:
            link["href"] = f"#{Path(file).stem or name}{anchor and '--'}{anchor}"
    article["id"] = name
    return article


def join(site: Path, numbers: Mapping[str, int] | None = None) -> str:
    """Give the book as one page. `numbers` has the printed page on which each chapter starts."""
    pages = list(_pages(site))
    sheets = "".join(map(str, pages[0][1].select("link[rel=stylesheet]")))
    articles = {name: _article(name, page) for name, page in pages}
    contents = "".join(
        f'<li><a href="#{name}"><span>{escape(article.select("h1")[0].text)}</span>'
        f"<span>{numbers[name] if numbers else ''}</span></a></li>"
        for name, article in articles.items()
    )
    return (
        '<!doctype html><html lang="en" data-theme="light"><meta charset="utf-8">'
        f"<title>Autograd Lab</title>{sheets}"
        '<body class="whole-book"><div class="bd-content"><header class="cover">'
        '<img src="../_static/icon.svg" alt=""><p class="name">Autograd Lab</p>'
        "<p>Find, see and fix PyTorch’s “modified by an inplace operation” error</p>"
        f"<ul>{contents}</ul><p>Text under CC BY 4.0, code under the MIT licence.</p></header>"
        f"{''.join(map(str, articles.values()))}</div></body></html>"
    )


def _print(browser: Browser, site: Path, html: str) -> bytes:
    # Beside the pages, so that their relative links to styles hold.
    whole = site / "chapters" / "whole-book.tmp.html"
    whole.write_text(html, encoding="utf-8")
    page = browser.new_page(java_script_enabled=False)  # so each timeline shows its key steps
    try:
        page.goto(whole.resolve().as_uri())
        return page.pdf(
            format="A4",
            scale=0.82,
            margin={"top": "16mm", "bottom": "18mm", "left": "18mm", "right": "18mm"},
            print_background=True,
            display_header_footer=True,
            header_template="<span></span>",
            footer_template=_FOOTER,
            outline=True,
            tagged=True,
        )
    finally:
        page.close()
        whole.unlink()


def print_book(browser: Browser, site: Path, target: Path) -> None:
    """Print twice, as Chromium cannot say on which page a link ends until it has printed."""
    draft = PdfReader(BytesIO(_print(browser, site, join(site))))
    numbers = {
        name.removeprefix("/"): draft.get_destination_page_number(place) + 1
        for name, place in draft.named_destinations.items()
    }
    target.write_bytes(_print(browser, site, join(site, numbers)))


if __name__ == "__main__":
    program = find_chromium() or sys.exit(MISSING)
    output = ROOT / "_build" / "autograd-lab.pdf"
    with sync_playwright() as playwright:
        print_book(playwright.chromium.launch(executable_path=program), SITE, output)
    print(f"Wrote {output}")
