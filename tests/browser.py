"""Opens a page in headless Chromium."""

import html
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

# A frame gives the page an exact width, where Chromium's window has a smallest one.
FRAME = """<iframe src="{url}" width="{width}" height="800" frameborder="0" onload="
const page = this.contentDocument, images = [...page.images];
page.querySelectorAll('details').forEach(each => each.open = true);
document.querySelector('pre').textContent = JSON.stringify({{
  title: page.title,
  headings: [...page.querySelectorAll('h1, h2')].map(each => each.textContent),
  text: page.body.innerText,
  images: images.length,
  broken: images.filter(each => !each.naturalWidth).length,
  external: page.querySelectorAll('script, [src]:not([src^=data]), [href]:not([href^=data])')
    .length,
  width: page.documentElement.scrollWidth,
}})"></iframe>"""
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"""


def page_facts(chromium, page, width):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        frame = Path(scratch) / "frame.html"
        frame.write_text("<pre></pre>" + FRAME.format(url=page.as_uri(), width=width))
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
        command = [chromium, *FLAGS.split(), *as_root, f"--user-data-dir={scratch}", frame.as_uri()]
        env = os.environ | {"LD_PRELOAD": ""}  # Chromium has an allocator of its own.
        document = subprocess.run(
            command, capture_output=True, text=True, timeout=120, env=env
        ).stdout
    return json.loads(html.unescape(re.search("<pre>(.*)</pre>", document, re.S)[1]))
