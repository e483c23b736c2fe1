"""Run every benchmark, or the named ones: `python -m benchmarks [NAME ...]`."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.common import print_versions


def main() -> int:
    files = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    known = [file.stem for file in files if re.search(r"^def main\(", file.read_text(), re.M)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    names = parser.parse_args().names or known
    if unknown := sorted(set(names) - set(known)):
        parser.error(f"no benchmark {', '.join(unknown)}; there are {', '.join(known)}")
    print_versions()
    failed = False
    for name in names:  # a process each, so that one's memory and threads do not touch the next
        print(f"\n## {name}", flush=True)
        code = f"from benchmarks.{name} import main; main()"
        failed |= subprocess.run([sys.executable, "-c", code]).returncode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
