"""`loopcast check`: compares every back end with the uncompiled function."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import numpy as np
import typer
from rich.text import Text

from loopcast._building.backends import HEAP_BACKEND_NAMES, installed_backends
from loopcast._options import one_of
from loopcast.cli import _parameters as p
from loopcast.cli._inputs import Sizes, Values, make_arguments, parse_sizes, spell_sizes
from loopcast.cli._judging import Judge
from loopcast.cli._machine import arrays_for, require_backends, why_unavailable
from loopcast.cli._output import Report, pluralise, print_report, table
from loopcast.cli._running import Runnable, runnable
from loopcast.cli._subject import open_subject
from loopcast.cli._traits import Traits, traits_of
from loopcast.codegen.errors import LoopcastError
from loopcast.codegen.targets import THREADED_WORK

EXAMPLES = [
    "check examples/dequantize.py:dequantize --args 'i32[n,m], f16[n,1], f16[m]'",
    "check lc.kernels.softmax --args 'bf16[n,m]' --sizes n=3,m=1000 --backend llvm --json",
]
# In elements of the largest argument, without and with explicit loops, and in work. The large case
# reaches the threads.
_SMALL, _LARGE = (2000, 300), (1 << 18, 1 << 15)
_SMALL_WORK, _LARGE_WORK = 2 * THREADED_WORK, 10 * THREADED_WORK
# These take many steps of Python for each trip of an explicit loop, and have no threads to test.
_INTERPRETERS = ("triton-interpret", "reference")
_COLOURS = {"agrees": "green", "unavailable": "dim", "differs": "bold red", "fails": "bold red"}


def check(
    path: p.Input,
    args: p.Args = "",
    inputs: p.Inputs = None,
    backends: Annotated[
        list[str] | None,
        typer.Option(
            "--backend", metavar="NAMES", help="Only these back ends. By default all that run here."
        ),
    ] = None,
    sizes: p.Sizes = "",
    seed: Annotated[
        int, typer.Option(min=0, metavar="N", help="Another seed gives other inputs.")
    ] = 0,
    promotion: p.Promotion = None,
    math: p.Math = None,
    autotune: p.Autotune = None,
    as_json: p.Json = False,
) -> None:
    """Compare every back end with the uncompiled function.

    Without --inputs they are made up, and include special values. It exits with 1 on a difference.
    """
    known = list(installed_backends())
    named = [
        one_of("backend", n, known) for n in ",".join(backends or ()).replace(",", " ").split()
    ]
    require_backends(named)
    with open_subject(path, args, inputs, promotion, math, autotune) as subject:
        checked = runnable(subject)
        report = _report(checked, named, parse_sizes(sizes, checked.size_names), seed, inputs)
    print_report(report, as_json, _text(report))
    if not report["agrees"]:
        raise typer.Exit(1)


def _cases(subject: Runnable, given: Sizes) -> Iterator[tuple[Sizes, Values, bool]]:
    """Choose the sizes and values to try, each with whether it is for the interpreters too."""
    small = subject.choose_sizes(given, _SMALL[subject.has_loops], _SMALL_WORK, is_ragged=True)
    combines = traits_of(subject.at(small)[1], subject.options.math).combines
    kinds = Values.NORMAL, Values.POSITIVE, Values.SPECIAL, *[Values.SPARSE] * combines
    yield from ((small, values, True) for values in kinds)
    ones = subject.fit(dict.fromkeys(small, 1)) | given
    with contextlib.suppress(LoopcastError):  # many a function takes no size of 1
        if ones != small and subject.at(ones):
            yield ones, Values.NORMAL, True
    large = subject.choose_sizes(given, _LARGE[subject.has_loops], _LARGE_WORK, is_ragged=True)
    if large != small:
        yield large, Values.NORMAL, not subject.has_loops


def _report(
    subject: Runnable, named: list[str], given: Sizes, seed: int, inputs: str | None
) -> Report:
    verdicts: dict[str, Report] = {}
    chosen = list(_cases(subject, given)) if inputs is None else [(given, Values.GIVEN, True)]
    most_work = _SMALL_WORK if subject.has_loops else _LARGE_WORK
    is_too_long = inputs is not None and not named and subject.work_at(given) > most_work
    # A back end that was asked for by name gives its own refusal.
    needs_heap = not named and any(subject.at(sizes)[1].has_heap for sizes, _, _ in chosen)
    for name in named or installed_backends():
        why = why_unavailable(name)
        if needs_heap and not why and name not in HEAP_BACKEND_NAMES:
            why = "the function needs a heap, which only the CPU has"
        if is_too_long and not why and name in _INTERPRETERS:
            why = "it would take long on these inputs; name it with --backend to run it"
        verdicts[name] = {"status": "unavailable" if why else "agrees", "reason": why, "faults": []}
    calls = {name: subject.compile(name) for name in verdicts if not verdicts[name]["reason"]}
    cases: list[Report] = []
    refusals = []
    for number, (sizes, values, is_for_all) in enumerate(chosen, 1):
        if not (names := [name for name in calls if is_for_all or name not in _INTERPRETERS]):
            continue
        types, parts = subject.at(sizes)
        traits = traits_of(parts, subject.options.math)
        make = functools.partial(
            make_arguments, types, traits, values, np.random.default_rng([seed, number])
        )
        arguments = make()
        case: Report = {"sizes": sizes, "values": values, "is_exact": not traits.precisions}
        cases.append(
            case := case | {"backends": names, "skipped": None, "unspecified": 0, "unwritten": 0}
        )
        try:
            judge = _judge(subject, traits, arguments, make)
        except LoopcastError as error:
            refusals.append(error)
            case["skipped"] = error.cause
            continue
        for name in names:
            verdict = verdicts[name]
            if verdict["status"] == "fails":
                continue
            try:
                results = judge.results(calls[name], arrays_for(name))
            except LoopcastError as error:
                status, faults = "fails", [error.cause]
            else:
                status, faults = "differs", list(judge.differences(results))
            verdict["status"] = status if faults else verdict["status"]
            verdict["faults"] += [{"case": number, "message": fault} for fault in faults]
        case["unspecified"] = judge.unspecified
        case["unwritten"] = sum(judge.unwritten.values())
    if len(refusals) == len(cases):
        tried = "every input that was made up" if inputs is None else "these inputs"
        refusals[0].cause += f"; it fails on {tried}, so nothing was compared"
        refusals[0].cause += " (--inputs takes real ones)" * (
            inputs is None and bool(subject.plain)
        )
        raise refusals[0]
    return {
        "name": subject.name,
        "baseline": "reference" if subject.uncompiled is None else "uncompiled",
        "seed": seed,
        "agrees": not any(verdict["faults"] for verdict in verdicts.values()),
        "cases": cases,
        "backends": verdicts,
    }


def _judge(
    subject: Runnable, traits: Traits, arguments: list[Any], make: Callable[[int], list[Any]]
) -> Judge:
    try:
        return Judge(subject, traits, arguments)
    except LoopcastError:
        if not traits.addressing:
            raise
    # It may index a table of its own, which is shorter than any argument.
    return Judge(subject, traits, make(2))


def _text(report: Report) -> Iterator[Text]:
    is_uncompiled = report["baseline"] == "uncompiled"
    baseline = "the uncompiled function" if is_uncompiled else "the reference interpreter"
    yield Text(f"{report['name']} against {baseline}", "bold")
    rows = []
    for number, case in enumerate(report["cases"], 1):
        rule = "bit for bit" if case["is_exact"] else "within rounding"
        if count := case["unspecified"]:
            rule += f", but for {pluralise(count, 'element')} where NumPy's value is not promised"
        if count := case["unwritten"]:
            rule += f", leaving out {pluralise(count, 'element')} that it never writes"
        if case["backends"] != report["cases"][0]["backends"]:
            rule += f", on {' and '.join(case['backends'])}"
        rule = f"skipped: {case['skipped']}" if case["skipped"] else rule
        rows.append(
            [f"case {number}", spell_sizes(case["sizes"]), f"{case['values']} values", rule]
        )
    yield from (Text(), table(rows), Text())
    verdicts: list[list[str | Text]] = []
    for name, verdict in report["backends"].items():
        details = [f"case {fault['case']}: {fault['message']}" for fault in verdict["faults"]]
        first, *rest = details or [verdict["reason"] or ""]
        verdicts.append([name, Text(verdict["status"], _COLOURS[verdict["status"]]), first])
        verdicts += [["", "", detail] for detail in rest]
    yield table(verdicts)
