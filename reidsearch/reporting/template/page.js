const getCellTexts = (row) => [...row.cells].map((cell) => cell.textContent);

for (const button of document.querySelectorAll("th button")) {
  button.onclick = () => {
    const heading = button.parentElement, body = heading.closest("table").tBodies[0];
    const isNumeric = heading.classList.contains("number"), previousOrder = heading.getAttribute("aria-sort");
    const sign = (previousOrder ? previousOrder === "ascending" : isNumeric) ? -1 : 1;
    const rows = [...body.rows].map((row) => [row.cells[heading.cellIndex].textContent, row]);
    const compareCells = (a, b) => (isNumeric ? parseFloat(a) - parseFloat(b) : a.localeCompare(b, undefined, { numeric: true }));
    rows.sort(([a], [b]) => (a && b ? sign * compareCells(a, b) : !a - !b));
    body.append(...rows.map(([, row]) => row));
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  };
}

for (const input of document.querySelectorAll(".filters input")) {
  input.oninput = () => {
    const rows = [...input.closest("figure").querySelector("tbody").rows], words = input.value.toLowerCase().split(" ");
    for (const row of rows) {
      const text = getCellTexts(row).join(" ").toLowerCase();
      row.hidden = !words.every((word) => text.includes(word));
    }
    input.nextElementSibling.value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
  };
}

const tooltip = document.getElementById("tooltip");
const getLinkTarget = (link) => document.getElementById(link?.getAttribute("href").slice(1));

// The links of a chart's points overlap, and the topmost one need not be the nearest.
const findNearestPoint = ({ clientX, clientY }) => {
  const computeDistance = (link) => {
    const box = link.getBoundingClientRect();
    return Math.hypot(box.x + box.width / 2 - clientX, box.y + box.height / 2 - clientY);
  };
  const links = document.elementsFromPoint(clientX, clientY).flatMap((element) => element.closest("svg a") ?? []);
  return links.sort((a, b) => computeDistance(a) - computeDistance(b))[0];
};

document.onpointermove = (event) => {
  const row = getLinkTarget(findNearestPoint(event));
  tooltip.hidden = !row;
  if (!row) return;
  const headings = getCellTexts(row.closest("table").rows[0]);
  tooltip.textContent = getCellTexts(row).flatMap((text, index) => (text ? `${headings[index]}: ${text}` : [])).join("\n");
  tooltip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 20))}px`;
  tooltip.style.top = `${Math.max(0, Math.min(event.clientY + 14, innerHeight - tooltip.offsetHeight))}px`;
};

document.onclick = (event) => {
  const isPointerClick = event.detail > 0;
  const target = getLinkTarget((isPointerClick && findNearestPoint(event)) || event.target.closest('a[href^="#"]'));
  if (!target) return;
  event.preventDefault();
  [target.hidden, tooltip.hidden] = [false, true];
  document.querySelector(".selected")?.classList.remove("selected");
  target.classList.add("selected");
  // In MLflow's sandboxed frame, navigating to a fragment would unload the page.
  if (window === top) location.hash = target.id;
  target.scrollIntoView();
};
