"""The threads that run LLVM's kernels, since llvmlite comes with no OpenMP.

`RUN(task, frame, count, idle, watch)` calls `task(frame, worker, workers)` on up to `count`
threads, the caller's among them, and waits for all. As it starts to wait, and now and then while it
does, it calls `idle(watch)` unless that is null. A caller that finds the pool in use does all the
work itself, which changes no bit. Workers spin for a while after a task, and then sleep.
"""

from __future__ import annotations

from loopcast.codegen.targets import CpuTarget

RUN = "loopcast_parallel"
MOST_WORKERS = 1024
# The workers' stacks are never freed, so they must leave this much memory for the rest.
_SPARE_BYTES = 256 << 20

# How to wait for a moment, and how many moments make about a millisecond.
_PAUSES = {
    "x86_64": ("call void @llvm.x86.sse2.pause()", "declare void @llvm.x86.sse2.pause()", 30_000),
    "aarch64": (
        "call void @llvm.aarch64.hint(i32 1)",
        "declare void @llvm.aarch64.hint(i32)",
        10**6,
    ),
}


def source(target: CpuTarget) -> str:
    pause, declaration, spins = _PAUSES[target.architecture]
    return f"""\
; A worker has a task when its ticket changes. Each ticket has a cache line of its own.
@tickets = internal global [{MOST_WORKERS} x [16 x i64]] zeroinitializer, align 128
@task = internal global ptr null, align 128
@frame = internal global ptr null
@workers = internal global i64 0
@unfinished = internal global i64 0, align 128
@sleepers = internal global i64 0, align 128
@in_use = internal global i64 0, align 128
; The caller counts as started. Zero means that the mutex and the condition are not yet made.
@started = internal global i64 0
@mutex = internal global [16 x i64] zeroinitializer
@condition = internal global [16 x i64] zeroinitializer

define internal ptr @work(ptr %number) {{
entry:
  %worker = ptrtoint ptr %number to i64
  %ticket = getelementptr [16 x i64], ptr @tickets, i64 %worker
  br label %spin
spin:
  %seen = phi i64 [0, %entry], [%seen, %pause], [%next, %run]
  %spins = phi i64 [0, %entry], [%more, %pause], [0, %run]
  %now = load atomic i64, ptr %ticket acquire, align 8
  %is_idle = icmp eq i64 %now, %seen
  br i1 %is_idle, label %pause, label %run
pause:
  call void @pause(i64 %spins)
  %more = add i64 %spins, 1
  %is_patient = icmp ult i64 %more, {spins}
  br i1 %is_patient, label %spin, label %lie_down
lie_down:
  call i32 @pthread_mutex_lock(ptr @mutex)
  atomicrmw add ptr @sleepers, i64 1 seq_cst
  br label %look
look:
  %latest = load atomic i64, ptr %ticket seq_cst, align 8
  %is_still_idle = icmp eq i64 %latest, %seen
  br i1 %is_still_idle, label %sleep, label %get_up
sleep:
  call i32 @pthread_cond_wait(ptr @condition, ptr @mutex)
  br label %look
get_up:
  atomicrmw sub ptr @sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %run
run:
  %task = load ptr, ptr @task
  %frame = load ptr, ptr @frame
  %workers = load i64, ptr @workers
  call void %task(ptr %frame, i64 %worker, i64 %workers)
  atomicrmw sub ptr @unfinished, i64 1 release
  %next = add i64 %seen, 1
  br label %spin
}}

; Now and then it gives up the core, in case the thread that it waits for has none.
define internal void @pause(i64 %spins) {{
entry:
  {pause}
  %phase = urem i64 %spins, {spins // 100}
  %is_time = icmp eq i64 %phase, {spins // 100 - 1}
  br i1 %is_time, label %yield, label %done
yield:
  call i32 @sched_yield()
  br label %done
done:
  ret void
}}

; Starts threads until there are enough, or the system has no more. Returns how many to use.
define internal i64 @start(i64 %wanted) {{
entry:
  %thread = alloca ptr
  %before = load i64, ptr @started
  %is_first = icmp eq i64 %before, 0
  br i1 %is_first, label %prepare, label %count
prepare:
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @condition, ptr null)
  br label %count
count:
  %have = phi i64 [%before, %entry], [1, %prepare], [%more, %create]
  store i64 %have, ptr @started
  %is_enough = icmp sge i64 %have, %wanted
  br i1 %is_enough, label %done, label %reserve
reserve:
  %memory = call ptr @malloc(i64 {_SPARE_BYTES})
  %is_spare = icmp ne ptr %memory, null
  br i1 %is_spare, label %create, label %done
create:
  %number = inttoptr i64 %have to ptr
  %error = call i32 @pthread_create(ptr %thread, ptr null, ptr @work, ptr %number)
  call void @free(ptr %memory)
  %more = add i64 %have, 1
  %is_started = icmp eq i32 %error, 0
  br i1 %is_started, label %count, label %done
done:
  %workers = phi i64 [%wanted, %count], [%have, %reserve], [%have, %create]
  ret i64 %workers
}}

define void @{RUN}(ptr %task, ptr %frame, i64 %count, ptr %idle, ptr %watch) {{
entry:
  %is_serial = icmp sle i64 %count, 1
  br i1 %is_serial, label %alone, label %claim
claim:
  %was_in_use = atomicrmw xchg ptr @in_use, i64 1 acquire
  %is_ours = icmp eq i64 %was_in_use, 0
  br i1 %is_ours, label %publish, label %alone
alone:
  call void %task(ptr %frame, i64 0, i64 1)
  ret void
publish:
  %wanted = call i64 @llvm.smin.i64(i64 %count, i64 {MOST_WORKERS})
  %workers = call i64 @start(i64 %wanted)
  %others = sub i64 %workers, 1
  store ptr %task, ptr @task
  store ptr %frame, ptr @frame
  store i64 %workers, ptr @workers
  store atomic i64 %others, ptr @unfinished monotonic, align 8
  br label %each
each:
  %worker = phi i64 [1, %publish], [%next, %hand_out]
  %is_left = icmp slt i64 %worker, %workers
  br i1 %is_left, label %hand_out, label %listen
hand_out:
  %ticket = getelementptr [16 x i64], ptr @tickets, i64 %worker
  atomicrmw add ptr %ticket, i64 1 seq_cst
  %next = add i64 %worker, 1
  br label %each
listen:
  %sleepers = load atomic i64, ptr @sleepers seq_cst, align 8
  %are_awake = icmp eq i64 %sleepers, 0
  br i1 %are_awake, label %run, label %wake
wake:
  call i32 @pthread_mutex_lock(ptr @mutex)
  call i32 @pthread_cond_broadcast(ptr @condition)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %run
run:
  call void %task(ptr %frame, i64 0, i64 %workers)
  br label %wait
wait:
  %spins = phi i64 [0, %run], [%more, %pause]
  %phase = urem i64 %spins, {spins // 10}
  %is_time = icmp eq i64 %phase, 0
  %can_idle = icmp ne ptr %idle, null
  %does_idle = and i1 %is_time, %can_idle
  br i1 %does_idle, label %attend, label %look
attend:
  call i64 %idle(ptr %watch)
  br label %look
look:
  %unfinished = load atomic i64, ptr @unfinished acquire, align 8
  %is_done = icmp eq i64 %unfinished, 0
  br i1 %is_done, label %done, label %pause
pause:
  call void @pause(i64 %spins)
  %more = add i64 %spins, 1
  br label %wait
done:
  store atomic i64 0, ptr @in_use release, align 8
  ret void
}}

declare ptr @malloc(i64)
declare void @free(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
declare i64 @llvm.smin.i64(i64, i64)
{declaration}
"""
