/** Laying out thousands of rows takes seconds, so they come a page at a time. */
const FIRST_PAGE = 50;
const NEXT_PAGE = 250;

function resultRow(result) {
  const code = (text, className = "") => element("code", { className }, text);
  const number = (text, isQuiet) => element("td", { className: isQuiet ? "number quiet" : "number" }, text);
  const label = element("span", { className: "label" }, result.label);
  label.dataset.label = result.label;
  return element(
    "tr",
    {},
    element("td", {}, code(result.place), " ", code(result.source, "quiet")),
    element("td", {}, code(result.operator)),
    element("td", {}, label),
    number(formatSize(result.bytes), !result.bytes),
    number(result.temporary ? formatSize(result.temporary) : ""),
    number(result.calls.toLocaleString("en"), true),
  );
}

function showResults(section, { texts, rows, leftOut }) {
  const results = rows.map((row) => {
    const [place, source, operator, label] = row.slice(0, 4).map((index) => texts[index]);
    const [calls, bytes, temporary] = row.slice(4);
    const text = [place, source, operator, label].join("\n").toLowerCase();
    return { place, source, operator, label, calls, bytes, temporary, text };
  });
  const [filter, label, order, more] = ["input", "[name=label]", "[name=order]", ".more"].map((selector) =>
    section.querySelector(selector),
  );
  let limit = FIRST_PAGE;

  function draw() {
    const terms = filter.value.toLowerCase().split(/\s+/);
    const matches = results.filter(
      (result) => result.label.startsWith(label.value) && terms.every((term) => result.text.includes(term)),
    );
    if (order.value === "size") matches.sort((a, b) => b.bytes + b.temporary - a.bytes - a.temporary);
    const shown = matches.slice(0, limit);
    section.querySelector("tbody").replaceChildren(...shown.map(resultRow));
    const count = matches.length ? `Showing ${shown.length} of ${matches.length}.` : "No result matches.";
    const rest = leftOut ? ` The ${leftOut} smallest did not fit in this page; --json has them.` : "";
    section.querySelector("[role=status]").textContent = count + rest;
    more.hidden = shown.length === matches.length;
  }

  section.addEventListener("input", () => {
    limit = FIRST_PAGE;
    draw();
  });
  more.addEventListener("click", () => {
    limit += NEXT_PAGE;
    draw();
  });
  draw();
}
