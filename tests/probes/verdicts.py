"""What a judge says of a model, and a store of it on disk, since judging is the slow part."""

import hashlib
import sqlite3
from typing import NamedTuple

WRONG = ("refused", "crash", "header", "misread")


class Verdict(NamedTuple):
    status: str  # right, one of WRONG, or, where the judge cannot tell, unreplayable or harness.
    detail: str = ""


def digest(model, samples, *context):
    hashed = hashlib.sha256(repr(context).encode() + model.SerializeToString(deterministic=True))
    for arrays in (arrays for sample in samples for arrays in sample):
        for name, array in arrays.items():
            hashed.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return hashed.hexdigest()


class Store:
    def __init__(self, path):
        self._database = sqlite3.connect(path, timeout=60, isolation_level=None)
        self._database.executescript(
            "pragma journal_mode = wal; pragma synchronous = off;"
            "create table if not exists verdicts (key text primary key, status text, detail text)"
        )

    def verdict(self, key, ask):
        row = self._database.execute("select status, detail from verdicts where key = ?", [key]).fetchone()
        if row is None:
            answer = ask()
            row = answer.status, str(answer.detail or "")
            if answer.status != "harness":  # It may be a passing fault, such as a timeout.
                self._database.execute("replace into verdicts values (?, ?, ?)", [key, *row])
        return Verdict(*row)
