"""What the tests of the readers share."""

import openpyxl

MACHINE = """state,action,next_state,probability,reward
new,run,new,0.5,4
new,run,worn,0.5,2
worn,run,scrap,1,1
worn,mend,new,1,-2
scrap
"""


def saved(folder, content, name="table.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def workbook(folder, merged=(), **sheets):
    """Of these sheets' rows. One that is named `hidden` is."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(folder / "book.xlsx")
    return folder / "book.xlsx"
