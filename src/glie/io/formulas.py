"""Formulas that a workbook stores without a result. Calamine reads them as 0 or as blank."""

import io
import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

_FORMULA_TAG = re.compile(rb"<(?:\w+:)?f[\s/>]")


def parse_column_letters(letters: str) -> int:
    """A is 1, and AA is 27."""
    return sum(26**power * (ord(letter) - 64) for power, letter in enumerate(letters[::-1]))


def find_uncalculated_formulas(path: Path, title: str, first_row: int) -> dict[int, int]:
    """Map each column to its first uncalculated row from `first_row` on. Both are 0-based.

    Libraries that write formulas do not evaluate them. openpyxl stores no result. XlsxWriter
    stores 0, and flags the workbook for recalculation, which a spreadsheet clears on saving.
    """
    with zipfile.ZipFile(path) as archive:
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        sheet_xml = archive.read(_find_sheet_path(archive, workbook, title))
    if not _FORMULA_TAG.search(sheet_xml):
        return {}
    needs_recalculation = any(
        settings.get("fullCalcOnLoad") in ("1", "true")
        or settings.get("calcOnSave") in ("0", "false")
        for settings in workbook.iterfind("{*}calcPr")
    )
    first_rows: dict[int, int] = {}
    row_number = 0
    for _, row in ElementTree.iterparse(io.BytesIO(sheet_xml)):
        if row.tag.rpartition("}")[2] != "row":
            continue
        row_number = int(row.get("r", row_number + 1))
        if row_number > first_row:
            for column in _find_uncalculated_columns(row, needs_recalculation):
                first_rows.setdefault(column, row_number - 1)
        row.clear()
    return first_rows


def _find_sheet_path(archive: zipfile.ZipFile, workbook: ElementTree.Element, title: str) -> str:
    sheets = {sheet.get("name"): sheet for sheet in workbook.iterfind("{*}sheets/{*}sheet")}
    attributes = {name.rpartition("}")[2]: value for name, value in sheets[title].items()}
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {
        relationship.get("Id"): relationship.get("Target", "") for relationship in relationships
    }
    return "xl/" + targets[attributes["id"]].lstrip("/").removeprefix("xl/")


def _find_uncalculated_columns(row: ElementTree.Element, needs_recalculation: bool) -> list[int]:
    columns: list[int] = []
    for index, cell in enumerate(row):
        formula = cell.find("{*}f")
        if formula is None:
            continue
        result = cell.findtext("{*}v")
        if needs_recalculation:
            is_calculated = result not in (None, "", "0")
        else:
            is_calculated = bool(result) or cell.get("t") in ("str", "inlineStr")
        if is_calculated:
            continue
        # An array formula is stored in the first cell of the range that it fills.
        reference = formula.get("ref") if formula.get("t") == "array" else cell.get("r")
        bounds = list(map(parse_column_letters, re.findall("[A-Z]{1,3}", reference or "")))
        columns.extend(range(bounds[0] - 1, bounds[-1]) if bounds else [index])
    return columns
