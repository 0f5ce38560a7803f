; Threads that share the groups of a launch. They run no Python, so they never wait for its lock.
;
; A launch offers some seats. A helper that takes one claims chunks of groups until none is left, as does the
; launching thread, which then withdraws the seats that nobody took and waits only for the helpers that came.
; Each thread starts on a share of its own, whose data the last launch left in its core's cache, and then helps
; with the others' shares. Every other launch takes a share's chunks last first, and so begins with those that the
; cache is surest to hold.

%Opaque = type [16 x i64]  ; room for any platform's mutex or condition
%Job = type { ptr, ptr, i64, i32, i1 }  ; the kernel, its arguments, the chunk, failures, and whether to go backwards
%Share = type { %Opaque, i64, i64, i64 }  ; padding, how far the claims have come, the end, and the start
%Pool = type {
  [2 x %Opaque],  ; 0: the mutex of the condition, and the one that a launch holds
  %Opaque,  ; 1: the condition on which idle helpers sleep
  %Opaque,  ; 2: i32, the seats on offer; each counter has a cache line to itself
  %Opaque,  ; 3: i32, the helpers that have finished
  %Opaque,  ; 4: i64, the helpers that have started, and so have a number
  %Job,     ; 5
  i64,      ; 6: the number of threads
  [0 x %Share]  ; 7
}

declare ptr @calloc(i64, i64)
declare i32 @sched_yield()
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)

; Gives null if memory ran out. A pool that got fewer threads than it asked for is only slower.
define ptr @create_pool(i32 %helpers) nounwind {
entry:
  %thread = alloca %Opaque
  %helpers.wide = zext i32 %helpers to i64
  %threads = add i64 %helpers.wide, 1
  %end = getelementptr %Pool, ptr null, i32 0, i32 7, i64 %threads, i32 1
  %size = ptrtoint ptr %end to i64
  %pool = call ptr @calloc(i64 1, i64 %size)
  %exhausted = icmp eq ptr %pool, null
  br i1 %exhausted, label %done, label %initialise
initialise:
  %threads.field = getelementptr %Pool, ptr %pool, i32 0, i32 6
  store i64 %threads, ptr %threads.field
  %condition = getelementptr %Pool, ptr %pool, i32 0, i32 1
  %turn = getelementptr %Pool, ptr %pool, i32 0, i32 0, i32 1
  call i32 @pthread_mutex_init(ptr %pool, ptr null)
  call i32 @pthread_mutex_init(ptr %turn, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  br label %start
start:
  %started = phi i32 [0, %initialise], [%count, %start]
  call i32 @pthread_create(ptr %thread, ptr null, ptr @help, ptr %pool)
  %count = add i32 %started, 1
  %more = icmp slt i32 %count, %helpers
  br i1 %more, label %start, label %done
done:
  ret ptr %pool
}

; A helper is worth calling for each `most.alone` groups. Gives what the kernel gave, or-ed over its calls.
define internal i32 @launch(ptr %pool, ptr %kernel, ptr %arguments, i32 %count, i32 %most.alone) nounwind {
entry:
  %groups = zext i32 %count to i64
  %portion = zext i32 %most.alone to i64
  %threads.field = getelementptr %Pool, ptr %pool, i32 0, i32 6
  %threads = load i64, ptr %threads.field
  %last = sub i64 %groups, 1
  %useful = udiv i64 %last, %portion
  %available = sub i64 %threads, 1
  %helpers.wide = call i64 @llvm.umin.i64(i64 %useful, i64 %available)
  %helpers = trunc i64 %helpers.wide to i32
  ; Many chunks even out groups of unequal cost and helpers that come late, but to take over a short one
  ; costs more than to wait for it, since its data is in another core's cache.
  %chunks = mul i64 %threads, 16
  %even = udiv i64 %groups, %chunks
  %portions = mul i64 %portion, 4
  %least = sub i64 %portions, 3
  %chunk = call i64 @llvm.umax.i64(i64 %even, i64 %least)
  ; Each launch can fill every core, so those of other threads lose nothing by waiting.
  %turn = getelementptr %Pool, ptr %pool, i32 0, i32 0, i32 1
  call i32 @pthread_mutex_lock(ptr %turn)
  %condition = getelementptr %Pool, ptr %pool, i32 0, i32 1
  %seats = getelementptr %Pool, ptr %pool, i32 0, i32 2
  %finished = getelementptr %Pool, ptr %pool, i32 0, i32 3
  %job = getelementptr %Pool, ptr %pool, i32 0, i32 5
  %failures = getelementptr %Job, ptr %job, i32 0, i32 3
  %with.kernel = insertvalue %Job zeroinitializer, ptr %kernel, 0
  %with.arguments = insertvalue %Job %with.kernel, ptr %arguments, 1
  %with.chunk = insertvalue %Job %with.arguments, i64 %chunk, 2
  %earlier = load %Job, ptr %job
  %was.backwards = extractvalue %Job %earlier, 4
  %turned = xor i1 %was.backwards, true
  ; A kernel with a loop, which is shared from its second group, may wait there for the groups before it.
  %short = icmp ugt i32 %most.alone, 1
  %backwards = and i1 %turned, %short
  %with.direction = insertvalue %Job %with.chunk, i1 %backwards, 4
  store %Job %with.direction, ptr %job
  call void @deal(ptr %pool, i64 %groups)
  store i32 0, ptr %finished
  call i32 @pthread_mutex_lock(ptr %pool)
  store atomic i32 %helpers, ptr %seats release, align 4
  call i32 @pthread_mutex_unlock(ptr %pool)
  call i32 @pthread_cond_broadcast(ptr %condition)
  call void @work(ptr %pool, i64 0)
  %untaken = atomicrmw xchg ptr %seats, i32 0 acq_rel
  %came = sub i32 %helpers, %untaken
  br label %check
check:
  %checks = phi i32 [0, %entry], [%checked, %spin], [%checks, %wait]
  %gone = load atomic i32, ptr %finished acquire, align 4
  %all.gone = icmp eq i32 %gone, %came
  br i1 %all.gone, label %done, label %spin
spin:
  ; The helpers are mostly a microsecond behind, and on a busy machine to yield costs a whole time slice.
  %checked = add i32 %checks, 1
  %patient = icmp ult i32 %checks, 20000
  br i1 %patient, label %check, label %wait
wait:
  call i32 @sched_yield()
  br label %check
done:
  %result = load i32, ptr %failures
  call i32 @pthread_mutex_unlock(ptr %turn)
  ret i32 %result
}

define internal void @deal(ptr %pool, i64 %groups) nounwind {
entry:
  %threads.field = getelementptr %Pool, ptr %pool, i32 0, i32 6
  %threads = load i64, ptr %threads.field
  br label %share
share:
  %number = phi i64 [0, %entry], [%following, %share]
  %start = phi i64 [0, %entry], [%end, %share]
  %following = add i64 %number, 1
  %scaled = mul i64 %groups, %following
  %end = udiv i64 %scaled, %threads
  %next.field = getelementptr %Pool, ptr %pool, i32 0, i32 7, i64 %number, i32 1
  %end.field = getelementptr %Pool, ptr %pool, i32 0, i32 7, i64 %number, i32 2
  %start.field = getelementptr %Pool, ptr %pool, i32 0, i32 7, i64 %number, i32 3
  store i64 %start, ptr %next.field
  store i64 %start, ptr %start.field
  store i64 %end, ptr %end.field
  %more = icmp ult i64 %following, %threads
  br i1 %more, label %share, label %done
done:
  ret void
}

define internal void @work(ptr %pool, i64 %own) nounwind {
entry:
  %threads.field = getelementptr %Pool, ptr %pool, i32 0, i32 6
  %threads = load i64, ptr %threads.field
  %job = getelementptr %Pool, ptr %pool, i32 0, i32 5
  %failures = getelementptr %Job, ptr %job, i32 0, i32 3
  %fields = load %Job, ptr %job
  %kernel = extractvalue %Job %fields, 0
  %arguments = extractvalue %Job %fields, 1
  %chunk = extractvalue %Job %fields, 2
  %backwards = extractvalue %Job %fields, 4
  br label %share
share:
  %number = phi i64 [%own, %entry], [%wrapped, %move]
  %next = getelementptr %Pool, ptr %pool, i32 0, i32 7, i64 %number, i32 1
  %end.field = getelementptr %Pool, ptr %pool, i32 0, i32 7, i64 %number, i32 2
  %start.field = getelementptr %Pool, ptr %pool, i32 0, i32 7, i64 %number, i32 3
  %groups = load i64, ptr %end.field
  %start = load i64, ptr %start.field
  %seen = load atomic i64, ptr %next monotonic, align 8
  %promising = icmp ult i64 %seen, %groups
  br i1 %promising, label %claim, label %move
move:
  %following = add i64 %number, 1
  %wrapped = urem i64 %following, %threads
  %round = icmp eq i64 %wrapped, %own
  br i1 %round, label %done, label %share
claim:
  %first = atomicrmw add ptr %next, i64 %chunk monotonic
  %some = icmp ult i64 %first, %groups
  br i1 %some, label %run, label %move
run:
  %reach = add i64 %first, %chunk
  %end = call i64 @llvm.umin.i64(i64 %reach, i64 %groups)
  %mirror = add i64 %start, %groups
  %first.mirrored = sub i64 %mirror, %end
  %end.mirrored = sub i64 %mirror, %first
  %first.chosen = select i1 %backwards, i64 %first.mirrored, i64 %first
  %end.chosen = select i1 %backwards, i64 %end.mirrored, i64 %end
  %first.narrow = trunc i64 %first.chosen to i32
  %end.narrow = trunc i64 %end.chosen to i32
  %status = call i32 %kernel(ptr %arguments, i32 %first.narrow, i32 %end.narrow)
  %sound = icmp eq i32 %status, 0
  br i1 %sound, label %claim, label %fail
fail:
  atomicrmw or ptr %failures, i32 %status monotonic
  br label %done
done:
  ret void
}

; Launches come in bursts and waking a thread takes tens of microseconds, so a helper polls before it sleeps:
; for a few microseconds at full speed, and then yielding between polls.
define internal ptr @help(ptr %pool) nounwind {
entry:
  %condition = getelementptr %Pool, ptr %pool, i32 0, i32 1
  %seats = getelementptr %Pool, ptr %pool, i32 0, i32 2
  %finished = getelementptr %Pool, ptr %pool, i32 0, i32 3
  %started = getelementptr %Pool, ptr %pool, i32 0, i32 4
  %earlier = atomicrmw add ptr %started, i64 1 monotonic
  %number = add i64 %earlier, 1
  br label %poll
poll:
  %polls = phi i32 [0, %entry], [0, %take], [0, %join], [0, %wake], [%polled, %idle], [%polled, %yield]
  %offered = load atomic i32, ptr %seats monotonic, align 4
  %none = icmp eq i32 %offered, 0
  br i1 %none, label %idle, label %take
take:
  %left = sub i32 %offered, 1
  %attempt = cmpxchg ptr %seats, i32 %offered, i32 %left acquire monotonic
  %seated = extractvalue { i32, i1 } %attempt, 1
  br i1 %seated, label %join, label %poll
join:
  call void @work(ptr %pool, i64 %number)
  atomicrmw add ptr %finished, i32 1 release
  br label %poll
idle:
  %polled = add i32 %polls, 1
  %eager = icmp ult i32 %polled, 10000
  br i1 %eager, label %poll, label %yield
yield:
  call i32 @sched_yield()
  %patient = icmp ult i32 %polled, 10400
  br i1 %patient, label %poll, label %doze
doze:
  call i32 @pthread_mutex_lock(ptr %pool)
  %offered.now = load atomic i32, ptr %seats monotonic, align 4
  %still.none = icmp eq i32 %offered.now, 0
  br i1 %still.none, label %sleep, label %wake
sleep:
  call i32 @pthread_cond_wait(ptr %condition, ptr %pool)
  br label %wake
wake:
  call i32 @pthread_mutex_unlock(ptr %pool)
  br label %poll
}
