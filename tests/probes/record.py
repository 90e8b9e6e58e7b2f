"""Each parser's verdict on the default probes, as `benchmarks/parsers.py --record` writes it.

A line is `OPERATOR probes DIGEST`, or `OPERATOR RELEASE LETTERS` with one letter for each probe in turn.
"""

import hashlib
from dataclasses import dataclass, field

HEADER = "# Parsers' verdicts on probes, version 1"
LETTERS = {
    "right": ".",
    "refused": "R",
    "crash": "C",
    "header": "H",
    "misread": "M",
    "unreplayable": "u",
    "harness": "?",
    "skipped": "-",
}
_STATUSES = {letter: status for status, letter in LETTERS.items()}


@dataclass
class Entry:
    digest: str
    statuses: dict[str, list[str]] = field(default_factory=dict)  # By release, and then by the probe's index.


def digest_of(probes):
    """Of the models and feeds. The expected outputs are left out, since their last bits depend on the CPU."""
    hashed = hashlib.sha256()
    for probe in probes:
        hashed.update(probe.model.SerializeToString(deterministic=True) if probe else b"skipped")
        for feed, _ in probe.samples if probe else ():
            hashed.update(b"".join(array.tobytes() for array in feed.values()))
    return hashed.hexdigest()[:12]


def write(path, entries):
    lines = [HEADER, "# " + "  ".join(f"{letter} {status}" for status, letter in LETTERS.items())]
    for operator, entry in sorted(entries.items()):
        lines.append(f"{operator} probes {entry.digest}")
        for release, statuses in entry.statuses.items():
            lines.append(f"{operator} {release} {''.join(LETTERS[status] for status in statuses)}")
    path.write_text("\n".join(lines) + "\n")


def read(path):
    """The entries by operator. One is stale if its digest is not that of the operator's probes."""
    header, *lines = path.read_text().splitlines()
    if header != HEADER:
        raise ValueError(f"{path} is not a record of this version")
    entries = {}
    for operator, key, value in (line.split() for line in lines if not line.startswith("#")):
        if key == "probes":
            entries[operator] = Entry(value)
        else:
            entries[operator].statuses[key] = [_STATUSES[letter] for letter in value]
    return entries
