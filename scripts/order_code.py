#!/usr/bin/env python3
"""Writes code-order.ld, the list of the functions that a daemon runs, which build.rs gives to the linker.

    cargo build --release && scripts/order_code.py target/release/tailspan

It needs valgrind and nm. An outdated list costs only memory, so run it before a release.
"""

import itertools
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from shutil import copytree, which
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
RECORDINGS = ["foreground", "showcase"]
# Long enough, under valgrind, to read and send them and then to come to rest.
SECONDS = 20
# One pattern may take in this much unused code, which keeps the list short.
MAX_UNUSED_BYTES = 1500


class Function(NamedTuple):
    name: str
    size: int
    is_used: bool


class Receiver(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


def used_symbols(binary: Path) -> set[str]:
    receiver = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as home:
        for name in RECORDINGS:
            copytree(ROOT / "tests/recordings" / name, Path(home, "logs", name))
        profile = Path(home, "profile")
        options = ["--tool=callgrind", "--demangle=no", "--compress-strings=no", f"--callgrind-out-file={profile}"]
        watch = [str(binary), "watch", f"{home}/logs", "--endpoint", f"http://127.0.0.1:{receiver.server_port}"]
        valgrind = which("valgrind") or sys.exit("valgrind is not installed")
        with subprocess.Popen([valgrind, "--quiet", *options, *watch], env={"HOME": home}) as daemon:
            time.sleep(SECONDS)
            daemon.terminate()
        if daemon.returncode != 0:
            sys.exit("the daemon failed")
        return set(re.findall(r"^fn=([^'\n]+)", profile.read_text(), re.MULTILINE))


def functions(binary: Path, used: set[str]) -> Iterator[Function]:
    for line in subprocess.check_output(["nm", "--print-size", binary], text=True).splitlines():
        match line.split():
            case [_, size, "t" | "T", symbol]:
                # The hash that ends a Rust symbol differs from build to build.
                yield Function(re.sub(r"(?<=17h)[0-9a-f]{16}E.*", "", symbol), int(size, 16), symbol in used)


def prefixes(group: list[Function], length: int = 0) -> Iterator[str]:
    """The shortest openings of names that cover the used functions of a sorted group."""
    if not any(function.is_used for function in group):
        return
    unused = sum(function.size for function in group if not function.is_used)
    if unused <= MAX_UNUSED_BYTES or len(group[0].name) == length and group[0].is_used:
        yield group[0].name[:length]
        return
    for letter, part in itertools.groupby(group, lambda function: function.name[length : length + 1]):
        yield from prefixes(list(part), length + 1) if letter else []


def main() -> None:
    binary = Path(sys.argv[1]).resolve()
    ordered = sorted(functions(binary, used_symbols(binary)), key=lambda it: (it.name, not it.is_used))
    # Functions that the compiler takes to be cold have "unlikely." before their names. They are few.
    patterns = "".join(f".text.{prefix.replace('$', '?')}*\n" for prefix in ["unlikely.", *prefixes(ordered)])
    sections = f"SECTIONS {{ .text.used : {{ *(\n{patterns}) }} }} INSERT BEFORE .text;\n"
    (ROOT / "code-order.ld").write_text(f"/* Written by scripts/order_code.py. */\n{sections}")


if __name__ == "__main__":
    main()
