// Draws each chart from the figure that it carries, in the look that they all share: light, dark or for paper.
const PAPER_WIDTH = 320; // of a chart in half the width of A4
const LIGHT = { ink: "#1d2733", muted: "#5a6673", grid: "#eef0f2", zero: "#c9cfd6", card: "white", colours: {} };
const DARK = {
  ...{ ink: "#e4e8ed", muted: "#a2adb9", grid: "#2b333d", zero: "#55606d", card: "#1d232b" },
  colours: {
    ...{ white: "#1d232b", "#1d2733": "#e4e8ed", "#aab3bd": "#77828f", "#4f6d87": "#86a6c2", "#b8591c": "#eb9a62" },
    ...{ "#2a62a8": "#7fb0ee", "#6d57a0": "#ab97e0", "#1b7660": "#58c2a6" },
  },
};
const prefersDark = matchMedia("screen and (prefers-color-scheme: dark)");
const family = getComputedStyle(document.body).fontFamily;
const charts = [...document.querySelectorAll(".chart")];
const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: `12px ${family}` });

function look(theme) {
  const axis = { automargin: true, fixedrange: true, gridcolor: theme.grid, zerolinecolor: theme.zero, nticks: 7 };
  const title = { standoff: 10, font: { size: 12 } };
  return {
    font: { family, size: 12, color: theme.muted },
    paper_bgcolor: theme.card,
    plot_bgcolor: theme.card,
    margin: { l: 10, r: 10, t: 10, b: 10 },
    xaxis: { ...axis, showgrid: false, zeroline: false, tickangle: 0, ticklabelstandoff: 4, title },
    yaxis: { ...axis, ticklabelstandoff: 6, title },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", itemclick: false, itemdoubleclick: false },
    hoverlabel: { bgcolor: theme.ink, bordercolor: theme.ink, font: { color: theme.card } },
    dragmode: false, // a swipe over a chart scrolls the page
  };
}

// Annotations come in pairs: a row's label, then its value. The label gives way.
function fitLabels(annotations, width) {
  const letters = (text) => text.match(/&\w+;|./gsu) ?? []; // an entity is one letter
  const widthOf = (parts) => ruler.measureText(parts.map((part) => (part.length > 2 ? "&" : part)).join("")).width;
  for (let place = 0; place < annotations.length; place += 2) {
    const room = width - widthOf(letters(annotations[place + 1].text)) - 12;
    const label = letters(annotations[place].text);
    if (widthOf(label) <= room) continue;
    while (label.length && widthOf([...label, "…"]) > room) label.pop();
    annotations[place].text = `${label.join("")}…`;
  }
}

function draw(chart, isPaper) {
  const theme = prefersDark.matches && !isPaper ? DARK : LIGHT;
  const recoloured = (key, value) => {
    if (!key.endsWith("color")) return value;
    return Array.isArray(value) ? value.map((each) => theme.colours[each] ?? each) : (theme.colours[value] ?? value);
  };
  const { data, layout } = JSON.parse(chart.dataset.figure, recoloured);
  const width = (chart.drawnWidth = isPaper ? PAPER_WIDTH : chart.clientWidth);
  fitLabels(layout.annotations ?? [], width);
  const drawn = Plotly.newPlot(chart, data, { ...layout, width, template: { layout: look(theme) } }, { displayModeBar: false });
  // With wider margins than the page asks for, the chart shrinks and loses nothing.
  for (const layer of chart.querySelectorAll(".main-svg")) layer.setAttribute("viewBox", `0 0 ${width} ${layout.height}`);
  return drawn;
}

let isPrinting = false;
const drawAll = () => Promise.all(charts.map((chart) => draw(chart, isPrinting)));
addEventListener("beforeprint", () => ((isPrinting = true), drawAll()));
addEventListener("afterprint", () => ((isPrinting = false), drawAll()));
prefersDark.addEventListener("change", () => isPrinting || drawAll());
addEventListener("resize", () => {
  if (!isPrinting) charts.filter((chart) => chart.drawnWidth !== chart.clientWidth).forEach((chart) => draw(chart, false));
});

document.querySelectorAll(".planner").forEach(startPlanner);
drawAll().then(() => document.body.classList.add("drawn"));
