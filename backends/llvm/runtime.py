"""The LLVM IR with which a call is stopped. `cpu.signals` says how that works."""

from __future__ import annotations

from loopcast.backends.cpu import signals

REFUEL = "loopcast.refuel"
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
