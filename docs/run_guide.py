"""Follow guides as a reader would, in empty folders, and keep their pictures: python docs/run_guide.py GUIDE.md ..."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

RUNNERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "r": ["Rscript", "--vanilla", "-e"]}


def follow(guide):
    """Run its blocks in order. Those of Python share their names, as in a notebook, and those of R are one script."""
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    blocks, names = re.findall(r"(?ms)^```(sh|python|r)\n(.*?)^```", guide.read_text()), {"__name__": "__main__"}
    for at, (language, code) in enumerate(blocks):
        if language == "python":
            exec(code, names)
        elif language == "sh":
            subprocess.run([*RUNNERS["sh"], code], check=True)
        elif all(later != "r" for later, _ in blocks[at + 1 :]):
            Path("guide.R").write_text("".join(code for own, code in blocks if own == "r"))
            subprocess.run([*RUNNERS["r"], "source('guide.R', print.eval = TRUE)"], check=True)
        sys.stdout.flush()


def picture(name):
    """Return a picture that the guide saved, or else one of the top of its web page of that name."""
    if not (path := Path(name)).exists():
        page = path.with_suffix(".html").resolve(strict=True).as_uri()
        flags = "--headless --disable-gpu --disable-background-networking --hide-scrollbars --window-size=1000,820"
        own = ["--user-data-dir=browser", f"--screenshot={name}", *["--no-sandbox"] * (os.geteuid() == 0)]
        subprocess.run(["chromium", *flags.split(), *own, page], check=True, capture_output=True)
    return path


if __name__ == "__main__":
    for guide in (Path(name).resolve() for name in sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            follow(guide)
            for name in re.findall(r"\]\(pictures/([^)]+)\)", guide.read_text()):
                shutil.copy(picture(name), guide.parent / "pictures")
