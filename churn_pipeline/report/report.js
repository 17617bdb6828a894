// Draws each chart from the figure that it carries, in the look that they all share.
const pageStyle = getComputedStyle(document.body);
const axis = { automargin: true, fixedrange: true, gridcolor: "#eef0f2", zerolinecolor: "#c9cfd6", nticks: 7 };
const title = { standoff: 10, font: { size: 12 } };
const look = {
  font: { family: pageStyle.fontFamily, size: 12, color: pageStyle.getPropertyValue("--muted") },
  margin: { l: 10, r: 10, t: 10, b: 10 },
  xaxis: { ...axis, showgrid: false, zeroline: false, tickangle: 0, ticklabelstandoff: 4, title },
  yaxis: { ...axis, ticklabelstandoff: 6, title },
  legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", itemclick: false, itemdoubleclick: false },
  hoverlabel: { bgcolor: pageStyle.color, bordercolor: pageStyle.color, font: { color: "white" } },
  dragmode: false, // a swipe over a chart scrolls the page
};

const charts = [...document.querySelectorAll(".chart")].map((chart) => {
  const { data, layout } = JSON.parse(chart.dataset.figure);
  const config = { displayModeBar: false, responsive: true };
  return Plotly.newPlot(chart, data, { ...layout, template: { layout: look } }, config);
});
Promise.all(charts).then(() => document.body.classList.add("drawn"));
