// Whatever follows a prediction, up to the next heading, is its answer, and stays folded until the
// reader asks. So no plot or later sentence can give it away, or be left without its sense.
document.addEventListener("DOMContentLoaded", () => {
  const buttons = new Map();

  function unfold(inside) {
    for (const [answer, button] of buttons) {
      if (!answer.contains(inside)) continue;
      answer.removeAttribute("hidden");
      button.remove();
    }
  }

  document.querySelectorAll(".admonition.predict").forEach((question) => {
    const answer = Object.assign(document.createElement("div"), { className: "answer", tabIndex: -1 });
    while (question.nextElementSibling?.matches(":not(section)")) answer.append(question.nextElementSibling);
    question.after(answer);
    // The browser's own search can still find words here.
    answer.setAttribute("hidden", "until-found");
    answer.addEventListener("beforematch", () => unfold(answer));

    const button = bookButton("Reveal the answer", () => {
      unfold(answer);
      answer.focus({ preventScroll: true });
    });
    button.classList.add("reveal");
    question.append(button);
    buttons.set(answer, button);
  });

  function followLink() {
    const target = document.getElementById(location.hash.slice(1));
    if (!target?.closest(".answer[hidden]")) return;
    unfold(target);
    target.scrollIntoView();
  }
  followLink();
  addEventListener("hashchange", followLink);

  // A reader who comes from the search must see each of its words once.
  function showSearchWords() {
    const marks = [...document.querySelectorAll(".bd-article .highlighted")];
    const word = (mark) => mark.textContent.toLowerCase();
    for (const mark of marks) {
      if (marks.every((other) => word(other) !== word(mark) || other.closest(".answer[hidden]"))) unfold(mark);
    }
  }
  // Sphinx takes every page of this theme for the search page, and so marks no words by itself.
  if (!document.getElementById("search-results")) SphinxHighlight.highlightSearchWords();
  setTimeout(showSearchWords, 100); // the marks are made after a shorter delay
});
