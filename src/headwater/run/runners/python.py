"""Runs a Python transform in a worker process, and stores what it wrote."""

import contextlib
import time
from dataclasses import replace

from headwater.errors import StepError
from headwater.names import DatasetName
from headwater.plan.undeclared import PATH_KINDS, ReadStates
from headwater.programs import Function
from headwater.run.engines.outputs import Folder, Parts
from headwater.run.engines.python.messages import FunctionCall, FunctionResult
from headwater.run.runners import append, folders
from headwater.run.runners.context import StepContext
from headwater.run.runners.protocol import StepRequest, StepResult
from headwater.store import Content
from headwater.store.pieces import Piece
from headwater.store.states import NOTHING_OBSERVED, Observed, Read


def run(function: Function, request: StepRequest, context: StepContext) -> StepResult:
    began_ns = time.time_ns()
    result = call(function, request, context)
    observed = observed_in(function, result, began_ns, request, context)
    holds_history = observed.accumulates or bool(observed.outside)
    outputs = (_stored(name, result, request, context) for name in request.transform.outputs)
    return StepResult([replace(each, observed=observed, holds_history=holds_history) for each in outputs])


def call(function: Function, request: StepRequest, context: StepContext, piece: Piece | None = None) -> FunctionResult:
    """Call the function once. Its outputs are left in scratch space."""
    transform, work = request.transform, request.work
    starts_anew = work.full_refresh or (function["incremental"] and work.drivers is None)
    message = FunctionCall(
        function=function,
        inputs=request.inputs,
        outputs=list(transform.outputs),
        variables=transform.variables,
        matches=work.matches,
        branch=request.branch,
        being_built=request.being_built if function["uses_project"] else None,
        seen_rows=None if work.drivers is None else {name: each.seen_rows for name, each in work.drivers.items()},
        new_rows=request.new_rows,
        previous={} if starts_anew else request.present,
        piece=piece,
    )
    context.store.fetch([*message.inputs.values(), *message.new_rows.values(), *message.previous.values()])
    workers = context.engines.python()
    with contextlib.ExitStack() as stack:
        if function["engine"] == "spark":
            spark = stack.enter_context(context.engines.spark().session(context.attempt))
            message = message._replace(spark=spark.url)
        stack.callback(workers.folder.settle)
        result = workers.call(message, context.attempt)
    if problem := result.problem:
        raise StepError(problem.message, problem.hint, problem.file or transform.file, problem.line or transform.line)
    reads = {Read(kind, workers.folder.in_project(what)) for kind, what in result.reads}
    written = {what for kind, what in reads if kind == "written"}
    workers.folder.confirm_read(what for kind, what in reads if kind in PATH_KINDS and what not in written)
    return result._replace(reads=reads)


def _stored(name: DatasetName, result: FunctionResult, request: StepRequest, context: StepContext) -> Content:
    output = result.outputs[name]
    if isinstance(output, Folder):
        return folders.keep(context, name, output.kind, folders.take_written(context, output.path))
    if isinstance(output, Parts):
        return context.keep_files(name, output.columns, output.files)
    if name not in result.appended:
        return context.keep(name, output)
    present = request.present[name]
    with context.session() as session:
        return append.extend(context, session, present, append.fitted(context, present, output) if output.rows else [])


def observed_in(
    function: Function, result: FunctionResult, began_ns: int, request: StepRequest, context: StepContext
) -> Observed:
    """What the next plan must know of this run."""
    states = ReadStates(context.tree, context.file_digests)
    if not function["incremental"] and not function["declares_no_input"]:  # only a purge needs any of its reads
        data = [read for read in result.reads if read.kind in ("dataset", "file")]
        observed = states.record(data, began_ns, NOTHING_OBSERVED, keep_history=False)
        return observed._replace(always=result.undeclared, accumulates=result.read_previous)
    # A run on no new rows may touch nothing, so what was seen of the earlier runs still holds.
    before = NOTHING_OBSERVED if request.work.drivers is None else request.present[request.target].observed
    reads = {*result.reads, *(Read(kind) for kind in function["undeclared"] if kind != "file")}
    return states.record(reads, began_ns, before, request.work.keep_history)._replace(
        is_incremental=bool(function["incremental"]),
        always=result.undeclared or before.always,
        accumulates=result.read_previous or before.accumulates,
        replaces=result.replaces or before.replaces,
    )
