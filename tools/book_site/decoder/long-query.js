// A server refuses an address as long as a traceback. It is never sent the part after the "#".
document.addEventListener("submit", (event) => {
  const query = event.target.matches(".bd-search") ? event.target.elements.q.value : "";
  if (query.length <= 1000) return;
  event.preventDefault();
  location.href = Object.assign(new URL(event.target.action), { hash: new URLSearchParams({ q: query }) });
});
