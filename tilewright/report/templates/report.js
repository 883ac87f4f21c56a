// Shows one target and one view of each drop-down list, and draws a chart when it is first shown.
"use strict";

const DAY_MS = 86_400_000;
const SETTINGS = { displayModeBar: false, responsive: true };

async function drawShown() {
  for (const chart of document.querySelectorAll(".chart")) {
    if (!chart.offsetParent) continue;
    if (chart.data) {
      Plotly.Plots.resize(chart); // the window may have changed while it was hidden
      continue;
    }
    const { data, layout } = JSON.parse(chart.nextElementSibling.textContent);
    chart.style.height = `${layout.height}px`;
    await Plotly.newPlot(chart, data, layout, SETTINGS);
  }
  document.body.dataset.drawn = "";
}

async function showTarget() {
  const articles = [...document.querySelectorAll("article")];
  const anchor = document.getElementById(location.hash.slice(1));
  const shown = anchor?.closest("article") ?? articles[0];
  for (const article of articles) article.hidden = article !== shown;
  for (const link of document.querySelectorAll("header a")) {
    link.ariaCurrent = link.hash === `#${shown.id}` ? "page" : null;
  }
  await drawShown();
  anchor?.scrollIntoView();
}

for (const select of document.querySelectorAll(".choice select")) {
  select.addEventListener("change", () => {
    const views = select.closest(".choice").querySelectorAll(":scope > .view");
    views.forEach((view, index) => (view.hidden = index !== select.selectedIndex));
    drawShown();
  });
}

// If the daily run has stopped, the page is not rewritten, so compute its age in the browser.
const written = document.querySelector("header time");
const days = Math.round((Date.now() - Date.parse(written.dateTime)) / DAY_MS);
if (days > 1) {
  written.className = "warn";
  written.append(`, ${days} days ago`);
}

for (const note of document.querySelectorAll("[data-until]")) {
  note.hidden = Date.now() < Date.parse(note.dataset.until);
}

addEventListener("hashchange", showTarget);
showTarget();
