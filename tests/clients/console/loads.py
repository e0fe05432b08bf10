"""The loads that the console must bear, for its tests and for the benchmarks."""

import contextlib
import os
import shutil
import sqlite3

# Each is as large as a usual plot, and far quicker to make.
FIGURES = """import base64, io, random
from PIL import Image, ImageDraw
for number in range(1, 501):
    picture, file = Image.new("L", (640, 480), 255), io.BytesIO()
    ImageDraw.Draw(picture).line([(x, random.randrange(480)) for x in range(0, 640, 8)])
    picture.save(file, "PNG", compress_level=1)
    display({"image/png": base64.b64encode(file.getvalue()).decode(), "text/plain": f"figure {number}"}, raw=True)"""


def add_sleepers(state, model, count):
    """Copies one real sleeper's row and save, which is quicker than making each. Returns the new ids."""
    ids = [f"sb-{number:032x}" for number in range(count)]
    [folder] = state.glob(f"**/sandboxes/{model}")
    with contextlib.closing(sqlite3.connect(state / "state.db")) as database, database:
        database.executemany(
            "INSERT INTO sandboxes SELECT ?1, owner, replace(description, id, ?1), NULL, "
            "json_set(replace(stored, id, ?1), '$.record.created_us', stored ->> '$.record.created_us' - ?3) "
            "FROM sandboxes WHERE id = ?2",
            [(each, model, age_us) for age_us, each in enumerate(ids, 1)],
        )
    for each in ids:
        shutil.copytree(folder, folder.with_name(each), copy_function=os.link)
    return ids
