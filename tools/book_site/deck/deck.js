(() => {
  const root = document.documentElement;
  const slides = [...document.querySelectorAll(".slide")];
  let at = 0;

  // Find the largest zoom at which the panes fit, side by side or stacked.
  function fit(slide) {
    const room = slide.querySelector(".room");
    const panes = room.firstElementChild;
    slide.classList.toggle("bare", !panes.children.length);
    const largest = (stacked) => {
      panes.classList.toggle("stacked", stacked);
      let [low, high] = [0.5, 2.4];
      while (high - low > 0.03) {
        const zoom = (panes.style.zoom = (low + high) / 2);
        const fits = room.scrollHeight <= room.clientHeight && room.scrollWidth <= room.clientWidth;
        [low, high] = fits ? [zoom, high] : [low, zoom];
      }
      return low;
    };
    const [beside, above] = [largest(false), panes.children.length > 1 ? largest(true) : 0];
    panes.classList.toggle("stacked", above > beside);
    panes.style.zoom = Math.max(beside, above);
  }

  function show(index) {
    at = Math.max(0, Math.min(slides.length - 1, index));
    slides.forEach((slide, n) => slide.classList.toggle("current", n === at));
    document.getElementById("position").value = `${at + 1} / ${slides.length}`;
    if (location.hash !== `#${at + 1}`) location.replace(`#${at + 1}`);
  }

  const follow = () => show((parseInt(location.hash.slice(1), 10) || 1) - 1);
  const scale = () => root.style.setProperty("--scale", Math.min(innerWidth / 1280, innerHeight / 720));
  const next = () => show(at + 1);
  const previous = () => show(at - 1);
  const step = (move) => slides[at].querySelector(`[data-move="${move}"]`)?.click();
  const switchTheme = () => (root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark");

  // A focused timeline keeps ← and → from us. The other keys, which clickers send, always work.
  const keys = {
    ArrowRight: next,
    PageDown: next,
    " ": next,
    ArrowLeft: previous,
    PageUp: previous,
    Home: () => show(0),
    End: () => show(slides.length - 1),
    ArrowDown: () => step(1),
    ArrowUp: () => step(-1),
    Escape: () => document.activeElement.blur(),
    d: switchTheme,
    f: () => (document.fullscreenElement ? document.exitFullscreen() : root.requestFullscreen?.()),
  };
  document.addEventListener("keydown", (event) => {
    const action = keys[event.key] ?? keys[event.key.toLowerCase()];
    if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    if (event.key === " " && event.shiftKey) previous();
    else action();
  });

  // Space turns the slide even after a click on a button, which its release would press again.
  document.addEventListener("keyup", (event) => event.key === " " && event.preventDefault());

  let start = null;
  document.addEventListener("touchstart", ({ touches, target }) => {
    const swiping = touches.length === 1 && visualViewport.scale < 1.05 && !target.closest(".agl-controls");
    start = swiping ? touches[0] : null;
  });
  document.addEventListener("touchend", ({ changedTouches: [end] }) => {
    if (!start) return;
    const [across, down] = [end.clientX - start.clientX, end.clientY - start.clientY];
    if (Math.abs(across) > Math.max(40, Math.abs(down))) show(at - Math.sign(across));
  });

  for (const [id, action] of Object.entries({ next, previous, theme: switchTheme })) {
    document.getElementById(id).addEventListener("click", action);
  }
  addEventListener("hashchange", follow);
  addEventListener("resize", scale);

  root.dataset.theme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  slides.filter((slide) => slide.querySelector(".room")).forEach(fit);
  root.classList.add("ready");
  scale();
  follow();
})();
