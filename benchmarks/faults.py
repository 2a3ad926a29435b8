"""Build a three-node cluster in network namespaces, submit jobs, inject faults, and print what became of them."""

import argparse
import os
import sys
import tempfile
import traceback
from pathlib import Path

from namespace_cluster import enter_namespaces

SKIPPED = 77  # the exit code


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="such as node or s3; all by default")
    parser.add_argument("--keep", type=Path, help="a new folder for the runs and logs, which are otherwise deleted")
    options = parser.parse_args()
    if reason := enter_namespaces():
        print(f"skipped: {reason}")
        sys.exit(SKIPPED)
    from fault_rows import ROWS, Faults, Skipped

    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"there is no row {', '.join(unknown)}; choose from {', '.join(ROWS)}")
    failed = False
    with tempfile.TemporaryDirectory(prefix="reelcap-faults-", ignore_cleanup_errors=True) as scratch:
        root = (options.keep or Path(scratch)).absolute()
        root.mkdir(exist_ok=not options.keep)
        faults = Faults(root)
        print("| Fault | Outcome |\n|---|---|", flush=True)
        for name in options.rows or ROWS:
            title, row = ROWS[name]
            try:
                outcome = row(faults)
            except Skipped as reason:
                outcome = f"Skipped: {reason}"
            except Exception as error:
                traceback.print_exc()
                failed, outcome = True, f"FAILED: {str(error).partition(chr(10))[0][:200]}"
                faults.end_jobs()
            print(f"| {title} | {outcome} |", flush=True)
    os._exit(failed)  # without waiting for threads that talk to servers which are about to end


if __name__ == "__main__":
    main()
