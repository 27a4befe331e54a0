// A search result's excerpt is fetched, which a page opened from a file may not do.
if (location.protocol === "file:") DOCUMENTATION_OPTIONS.SHOW_SEARCH_SUMMARY = false;

function bookButton(text, action) {
  const made = Object.assign(document.createElement("button"), { type: "button", textContent: text });
  made.className = "figure-button";
  made.addEventListener("click", action);
  return made;
}

document.addEventListener("DOMContentLoaded", () => {
  // The copy button takes all the text of a listing, so a fix brings its set-up: see listings.py.
  document.querySelectorAll(".cell.fix > template.setup").forEach((setup) => {
    const listing = setup.parentElement.querySelector(".cell_input pre");
    listing.prepend(Object.assign(document.createElement("span"), { hidden: true, textContent: setup.content.textContent }));
    setup.parentElement.querySelector(".cell-number")?.prepend("copies with its set-up · ");
  });

  // Whatever scrolls sideways must be reachable from the keyboard, and keep its arrow keys.
  const scrollers = document.querySelectorAll(".bd-article pre, .agl-scroll, div.maths, .pst-scrollable-table-container");
  const sized = new ResizeObserver((entries) =>
    entries.forEach(({ target }) => (target.tabIndex = target.scrollWidth > target.clientWidth ? 0 : -1)),
  );
  scrollers.forEach((element) => {
    sized.observe(element);
    element.addEventListener("keydown", (event) => /^Arrow(Left|Right)$/.test(event.key) && event.stopPropagation());
  });
});
