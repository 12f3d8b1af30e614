"""The LLVM IR with which a call is stopped, as `cpu.signals` says, and with which a pool grows."""

from __future__ import annotations

from loopcast.backends.cpu import signals
from loopcast.codegen.ir.nodes import MOST_IN_POOL

REFUEL, GROW = "loopcast.refuel", "loopcast.grow"
# The words of what the threads of one call share.
WATCH = ("results", "due", "is_stopped")


def _read(field: str, kind: str = "ptr") -> str:
    place = f"%{field}.at = getelementptr i64, ptr %python, i64 {signals.FIELDS.index(field)}"
    return f"{place}\n  %{field} = load {kind}, ptr %{field}.at"


POLLING = f"""\
@{signals.VARIABLE} = protected global ptr null

; Lets Python's signal handlers run now and then. Gives no fuel once one has raised.
define internal i64 @{REFUEL}(ptr %watch) cold noinline nounwind {{
entry:
  %time = alloca [2 x i64]
  %due.at = getelementptr i64, ptr %watch, i64 {WATCH.index("due")}
  %flag = getelementptr i64, ptr %watch, i64 {WATCH.index("is_stopped")}
  %python = load ptr, ptr @{signals.VARIABLE}
  %is_connected = icmp ne ptr %python, null
  br i1 %is_connected, label %identify, label %done
identify:
  {_read("main_thread", "i64")}
  {_read("this_thread")}
  %thread = call i64 %this_thread()
  %is_main = icmp eq i64 %thread, %main_thread
  %before = load atomic i64, ptr %flag monotonic, align 8
  %is_going = icmp eq i64 %before, 0
  %is_watching = and i1 %is_main, %is_going
  br i1 %is_watching, label %look, label %done
look:
  {_read("clock", "i32")}
  call i32 @clock_gettime(i32 %clock, ptr %time)
  %seconds = load i64, ptr %time
  %rest.at = getelementptr i64, ptr %time, i64 1
  %rest = load i64, ptr %rest.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %rest
  %set = load i64, ptr %due.at
  %is_unset = icmp eq i64 %set, 0
  %later = add i64 %now, {signals.PERIOD}
  %due = select i1 %is_unset, i64 %later, i64 %set
  store i64 %due, ptr %due.at
  %is_due = icmp sge i64 %now, %due
  br i1 %is_due, label %handle, label %done
handle:
  {_read("take_gil")}
  {_read("run_handlers")}
  %state = call i32 %take_gil()
  %outcome = call i32 %run_handlers()
  %has_raised = icmp ne i32 %outcome, 0
  br i1 %has_raised, label %stop, label %release
stop:
  {_read("fetch_error")}
  %kind = load ptr, ptr %watch
  %error = getelementptr i64, ptr %kind, i64 1
  %traceback = getelementptr i64, ptr %kind, i64 2
  call void %fetch_error(ptr %kind, ptr %error, ptr %traceback)
  store atomic i64 1, ptr %flag monotonic, align 8
  br label %release
release:
  {_read("release_gil")}
  call void %release_gil(i32 %state)
  store i64 0, ptr %due.at
  br label %done
done:
  %after = load atomic i64, ptr %flag monotonic, align 8
  %is_stopped = icmp ne i64 %after, 0
  %fuel = select i1 %is_stopped, i64 {signals.STOPPED}, i64 {signals.FUEL}
  ret i64 %fuel
}}

declare i32 @clock_gettime(i32, ptr)"""

GROWING = f"""\
; A pool at least doubles, so that many small steps take linear time.
define internal i1 @{GROW}(ptr %pool, i64 %count, i64 %size) alwaysinline nounwind {{
entry:
  %bytes.at = getelementptr i64, ptr %pool, i64 1
  %bytes = load i64, ptr %bytes.at
  %room = udiv i64 %bytes, %size
  %fits = icmp sle i64 %count, %room
  br i1 %fits, label %done, label %measure, !prof !{{!"branch_weights", i32 2000, i32 1}}
measure:
  %is_possible = icmp sle i64 %count, {MOST_IN_POOL}
  br i1 %is_possible, label %move, label %fail
move:
  %least = mul i64 %count, %size
  %twice = shl i64 %bytes, 1
  %is_more = icmp sgt i64 %least, %twice
  %wanted = select i1 %is_more, i64 %least, i64 %twice
  %old = load ptr, ptr %pool
  %new = call ptr @realloc(ptr %old, i64 %wanted)
  %has_moved = icmp ne ptr %new, null
  br i1 %has_moved, label %keep, label %fail
keep:
  store ptr %new, ptr %pool
  store i64 %wanted, ptr %bytes.at
  br label %done
done:
  ret i1 true
fail:
  ret i1 false
}}

declare ptr @realloc(ptr, i64)"""
