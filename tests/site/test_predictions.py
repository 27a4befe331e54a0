"""Nothing between a prediction and the next heading shows until the reader asks."""

import pytest

from book_tools import ROOT

CHAPTERS = sorted(
    path.stem
    for path in (ROOT / "chapters").glob("*.md")
    if ":class: predict" in path.read_text(encoding="utf-8")
)
pytestmark = pytest.mark.browser

# The tag of the first thing that shows beneath each question.
BENEATH = """() => [...document.querySelectorAll(".predict")]
  .filter((question) => question.checkVisibility())
  .map((question) => [...document.querySelectorAll(".bd-article :is(h2, h3, p, pre, svg, table)")]
    .find((each) => each.checkVisibility() && !question.contains(each)
      && question.compareDocumentPosition(each) & Node.DOCUMENT_POSITION_FOLLOWING).tagName)"""


def address(site, name):
    return (site / "chapters" / f"{name}.html").as_uri()


@pytest.mark.parametrize("name", CHAPTERS)
def test_an_answer_is_folded_whole_until_it_is_asked_for(site, page, name):
    page.goto(address(site, name))
    assert set(page.evaluate(BENEATH)) <= {"H2", "H3"}
    questions = page.locator(".predict")
    for number in range(questions.count()):
        assert page.locator(".answer[hidden]").count() == questions.count() - number
        questions.nth(number).get_by_role("button", name="Reveal the answer").click()
        assert page.locator(".answer").nth(number).locator(".cell").first.is_visible()


def test_a_link_unfolds_only_the_answer_that_it_points_into(site, page):
    page.goto(f"{address(site, 'saves')}#summary")
    count = page.locator(".predict").count()
    assert page.locator(".answer[hidden]").count() == count > 1
    page.evaluate(
        """document.querySelector(".answer p").id = "inside"; location.hash = "inside";"""
    )
    page.locator("#inside").wait_for()
    assert page.locator(".answer[hidden]").count() == count - 1


def test_a_search_unfolds_only_an_answer_that_alone_has_the_word(site, page):
    page.goto(f"{address(site, 'saves')}?highlight=quietly+gradient")
    page.locator(".highlighted", has_text="quietly").wait_for()
    assert page.locator(".answer[hidden]").count() == page.locator(".predict").count() - 1
