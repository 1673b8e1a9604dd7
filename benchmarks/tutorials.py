"""Run the tutorials on the demo's scan, and renew the pictures and the outputs that they show."""

import contextlib
import io
import re
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

from daskproc.cli import daskproc

TUTORIALS = Path(__file__).parent.parent / "docs/tutorials"


def renew(page):
    text = page.read_text("utf-8")
    # Each block of output shows what was printed since the block of output before it.
    blocks = re.findall(r"^```(python|text)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    code = [source if kind == "python" else "print(end='\\f')" for kind, source in blocks]
    Path("page.py").write_text("\n".join(code), "utf-8")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path("page.py", run_name="__main__")
    outputs = iter(printed.getvalue().split("\f"))
    text = re.sub(r"(?ms)^```text\n.*?^```", lambda _: f"```text\n{next(outputs)}```", text)
    page.write_text(text, "utf-8")
    for picture in re.findall(r"\]\(([\w-]+\.png)\)", text):
        shutil.copy(picture, TUTORIALS)


if __name__ == "__main__":
    pages = [TUTORIALS / f"{name}.md" for name in sys.argv[1:]] or sorted(TUTORIALS.glob("*.md"))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        daskproc(["demo", "."], standalone_mode=False)
        for page in pages:
            renew(page)
