const data = JSON.parse(document.getElementById("data").textContent);
const root = document.documentElement;
const panels = [...document.querySelectorAll(".device")];
const chartsOf = new Map();

/** Only the device in view is drawn, so eight open as fast as one. */
async function drawCharts() {
  const index = panels.findIndex((panel) => !panel.hidden);
  if (index >= 0 && !chartsOf.has(index)) {
    const { timeline, tree } = data.devices[index];
    const cards = [".timeline", ".icicle"].map((selector) => panels[index].querySelector(selector));
    chartsOf.set(index, [cards[0] && new Timeline(cards[0], timeline), cards[1] && new Icicle(cards[1], tree)]);
  }
  root.dataset.charts = "drawing";
  await Promise.all((chartsOf.get(index) ?? []).map((chart) => chart?.draw()));
  root.dataset.charts = "drawn";
}

function setTheme(isDark) {
  root.dataset.theme = isDark ? "dark" : "light";
  document.getElementById("theme").textContent = isDark ? "Light theme" : "Dark theme";
  drawCharts();
}

async function copy(button) {
  const code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // A frame, as in a notebook, may be denied the clipboard.
    getSelection().selectAllChildren(code);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

const deviceButtons = document.querySelectorAll("#devices button");
deviceButtons.forEach((button, chosen) => {
  button.addEventListener("click", () => {
    panels.forEach((panel, index) => {
      panel.hidden = index !== chosen;
      deviceButtons[index].ariaPressed = index === chosen;
    });
    drawCharts();
  });
});

for (const button of document.querySelectorAll(".copy")) {
  button.addEventListener("click", () => copy(button));
}

// In a `srcdoc` frame, following a fragment would load the page around the frame.
for (const link of document.querySelectorAll("header nav a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    const section = document.querySelector(link.getAttribute("href"));
    section.scrollIntoView();
    section.focus({ preventScroll: true });
  });
}

if (data.results.rows.length) showResults(document.getElementById("results"), data.results);

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
document.getElementById("theme").addEventListener("click", () => setTheme(root.dataset.theme !== "dark"));
setTheme(prefersDark.matches);
