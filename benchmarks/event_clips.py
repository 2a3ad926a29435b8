"""Render the synthetic clips whose translation needs the order of events: event_clips.py FOLDER."""

import argparse
from pathlib import Path

from reelcap.datasets.synthetic.events import write_event_set

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    write_event_set(parser.parse_args().folder, {"train": 864, "val": 108, "test": 216})
