// Filters the policy table by its non-numeric cells, ignoring case and spaces.
const searchBox = document.querySelector(".search");
if (searchBox) {
  const normalizeText = (text) => text.toLowerCase().replaceAll(" ", "");
  const getRowText = (row) =>
    [...row.querySelectorAll("td:not(.number)")].map((cell) => cell.textContent).join("\n");
  const rows = [...document.querySelectorAll("#policy tbody tr")];
  const rowTexts = rows.map((row) => normalizeText(getRowText(row)));
  searchBox.hidden = false;
  searchBox.addEventListener("input", (event) => {
    const query = normalizeText(event.target.value);
    rows.forEach((row, index) => {
      row.hidden = !rowTexts[index].includes(query);
    });
    const matchCount = rows.filter((row) => !row.hidden).length;
    searchBox.querySelector("output").value = query ? `${matchCount} of ${rows.length} rows` : "";
  });
}
