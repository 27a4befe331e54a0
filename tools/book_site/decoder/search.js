// On the search page, the decoder reads the query before the book's index does.

const looksPasted = (query) => /[a-z](Error|Exception):|Traceback \(/.test(query) || query.trim().split(/\s+/).length >= 8;

function decodeQuery(query) {
  const found = decode(query);
  if (found.kind === "empty" || (found.kind === "other" && !looksPasted(query))) return null;
  input.value = query;
  show();
  return found;
}

if (document.getElementById("search-results")) {
  const searchIndex = Search._performSearch;
  Search._performSearch = (query, ...terms) => {
    const found = decodeQuery(query);
    // No page has every word of a traceback, and looking would be slow.
    const results = query.length > 1000 ? [] : searchIndex(query, ...terms);
    if (!found) return results;
    // Else the next page would have every word of the message highlighted.
    localStorage.removeItem("sphinx_highlight_terms");
    const [page, title, anchor] = found.entry ? ["errors", found.entry.title, `#${found.entry.anchor}`] : ["first-aid", "First aid", ""];
    const others = results.filter((result) => result[0] !== `chapters/${page}`);
    // Sphinx shows the last result first, and takes its title as HTML.
    return [...others, [`chapters/${page}`, make("span", "", title).innerHTML, anchor, found.entry ? "Error index" : "start here", 100, ""]];
  };

  // long-query.js sends a traceback here.
  const readFragment = () => {
    const query = new URLSearchParams(location.hash.slice(1)).get("q");
    if (!query) return;
    history.replaceState(null, "", location.pathname);
    document.getElementById("search-results").replaceChildren();
    document.querySelector("dialog[open]")?.close();
    Search.performSearch(query);
  };
  addEventListener("hashchange", readFragment);
  readFragment();
}
