"""The Python that needs no environment: the distribution's, or a venv of the user's own."""

import subprocess

import harness

ANALYSIS = """
import docx, numpy, pandas, plotly, pypdf, seaborn, statsmodels.formula.api, sympy
import matplotlib.pyplot as plt
from reportlab.pdfgen.canvas import Canvas
from sklearn.linear_model import LinearRegression
pandas.DataFrame({'x': range(9), 'y': [3 * x + 1 for x in range(9)]}).to_excel('sales.xlsx')
sales = pandas.read_excel('sales.xlsx')
slope = LinearRegression().fit(sales[['x']], sales.y).coef_[0]
seaborn.scatterplot(sales, x='x', y='y')
plt.savefig('chart.png')
report = Canvas('report.pdf')
report.drawString(50, 800, f'slope {slope:.1f}')
report.drawImage('chart.png', 0, 200)
report.save()
print(pypdf.PdfReader('report.pdf').pages[0].extract_text().strip())
"""

# As setuptools writes one, for a package whose folder is not on sys.path.
FINDER = """
import importlib.util, sys
MAPPING = {'mapped': %r}
class Finder:
    def find_spec(name, *_):
        return importlib.util.spec_from_file_location(name, MAPPING[name] + '/__init__.py') if name in MAPPING else None
sys.meta_path.append(Finder)
"""


def test_the_default_python_reads_a_spreadsheet_fits_a_model_and_writes_a_report(tmp_path):
    done = harness.cellblock("run", "-c", ANALYSIS, cwd=tmp_path)
    assert done.stdout == "slope 3.0\n", done.stderr


def test_editable_installs_import_and_the_rest_of_their_project_stays_hidden(tmp_path):
    venv, project = tmp_path / "venv", tmp_path / "project"
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", "--system-site-packages", venv], check=True)
    for name in ("project/flat/__init__.py", "project/.env", "project/notes.txt", "src/single.py", "lib/__init__.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("")
    (site,) = venv.glob("lib/*/site-packages")
    (site / "__editable___mapped_finder.py").write_text(FINDER % str(tmp_path / "lib"))
    (site / "editable.pth").write_text(f"{project}\n{tmp_path}/src\nimport __editable___mapped_finder\n")
    code = f"import flat, mapped, os, single; print(os.listdir({str(project)!r}))"
    done = harness.cellblock("run", "--python", venv, "-c", code, cwd=tmp_path)
    assert done.stdout == "['flat']\n", done.stderr
