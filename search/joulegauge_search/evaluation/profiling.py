"""Runs the counting build of a program on some of its cases."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

from joulegauge.errors import InputError
from joulegauge_search.assembly.capture import Capture
from joulegauge_search.assembly.counters import CONCURRENCY, COUNTS_FILE, Counters, Profile, counted
from joulegauge_search.assembly.rebuild import rebuild_units
from joulegauge_search.evaluation.cases import Case
from joulegauge_search.evaluation.runner import Runner, ended_badly

_ALLOWANCE = 200  # Atomic counters that threads fight over are slow.


class Profiler:
    """Remembers each case's counts, so that none is run twice."""

    def __init__(self, captured: Capture, runner: Runner) -> None:
        atomic = CONCURRENCY.search(captured.original.read_bytes()) is not None
        self._counters, self._runner = Counters(captured.program, atomic=atomic), runner
        self.binary = rebuild_units(captured, self._counters.changes(), self._counters.runtime)
        self._counts: dict[str, dict[int, int]] = {}

    def profile(self, cases: Sequence[Case]) -> Profile:
        for case in (case for case in cases if case.name not in self._counts):
            limit_s = _ALLOWANCE * max(case.wall_s, case.cpu_s) + 5
            request = self._runner.request(self.binary, case, limit_s, limit_s)
            request = dataclasses.replace(request, outputs=[COUNTS_FILE])
            ending = self._runner.sandbox(case.limits).run(request)
            if (failure := ended_badly(case, ending)) or COUNTS_FILE not in ending.files:
                raise InputError(
                    f"with counters, the program {failure.detail if failure else 'never ran'} "
                    f"on {case.name}. To search without a profile, put profile = false in [search]"
                )
            self._counts[case.name] = counted(ending.files[COUNTS_FILE])
        totals: Counter[int] = Counter()
        for case in cases:
            totals.update(self._counts[case.name])
        return self._counters.read(totals)
