"""Holds the forms to what each release's own parser said of the probes. `benchmarks/parsers.py --record` writes that."""

from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from probes import record, single
from probes.verdicts import WRONG

import onnxfit
from onnxfit.files.read import open_model
from onnxfit.passes.diagnose import obstacles
from onnxfit.passes.job import Job, has_error
from onnxfit.passes.repair import repair
from onnxfit.targets.limits import limits
from onnxfit.targets.names import resolve_target

RECORD = record.read(Path(__file__).with_name("verdicts.txt"))
RELEASES = list(RECORD["Conv"].statuses)


class Trial(NamedTuple):
    probe: str
    release: str
    is_wrong: bool  # The parser's verdict.
    has_error: bool  # The forms' verdict.
    limits: set  # Those that it is outside of, with the warnings.


@cache
def trials(operator):
    probes = [single.probe(name) for name in single.ids([operator])]
    assert record.digest_of(probes) == RECORD[operator].digest, "the probes changed, so the record has to be made again"
    found = []
    for index, probe in enumerate(probes):
        job = Job(open_model(probe.model), resolve_target("trt-7.1").target)
        invalid, opset = has_error(repair(job) + job.journal.repaired), job.context.opset
        for release, statuses in RECORD[operator].statuses.items():
            if statuses[index] in ("right", *WRONG):
                job.context.target = resolve_target(f"trt-{release}").target
                job.context.opset = opset
                seen = obstacles(job)
                keys = {one.finding.limit.key for one in seen if one.finding.limit and one.finding.severity != "note"}
                found.append(Trial(probe.id, release, statuses[index] in WRONG, invalid or has_error(seen), keys))
    return found


def test_the_forms_agree_with_the_parsers():
    assert set(RECORD) == set(single.OPERATORS)
    every = [trial for operator in RECORD for trial in trials(operator)]

    too_wide = [(t.probe, t.release) for t in every if t.is_wrong and not t.has_error and not t.limits]
    assert too_wide == []

    judged = Counter(t.release for t in every)
    too_narrow = Counter(t.release for t in every if not t.is_wrong and t.has_error)
    assert all(too_narrow[release] < 0.065 * judged[release] for release in RELEASES), (too_narrow, judged)

    witnessed = {key for t in every if t.is_wrong for key in t.limits}
    claimed = {key for key, limit in limits().items() if "parser" in limit.evidence}
    assert claimed - witnessed == set()


@pytest.mark.parametrize("operator", single.OPERATORS)
@pytest.mark.sampled(2)
def test_fix_keeps_the_numbers_of_what_the_parsers_get_wrong(operator):
    """Each probe on one release that gets it wrong, in turn."""
    for index, name in list(enumerate(single.ids([operator])))[::2]:
        wrong = [release for release, statuses in RECORD[operator].statuses.items() if statuses[index] in WRONG]
        if not wrong:
            continue
        probe = single.probe(name)
        result = onnxfit.fix(probe.model, f"trt-{wrong[index // 2 % len(wrong)]}", verify=False)
        assert not result.failed_rules, name
        assert not result.ok or probe.difference(result.model) is None, name
