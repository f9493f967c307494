; Runs a table of kernels, and shares the large ones with worker threads.
;
; A step is three words: a kernel, its arrays, and into how many parts it is cut. A worker's slot
; is 0 when idle, 1 when its part is on offer, and 2 while the worker is doing it. The caller takes
; back any part that is still on offer, so a worker that is asleep or busy delays nothing.

@taken = global i64 0, align 128
@step = global ptr null, align 128
@slots = global [8 x [16 x i64]] zeroinitializer, align 128

; `plan` holds the table's start and end. Returns how many rounds a failed check left undone.
define i32 @run(ptr %plan, i32 %count) nounwind {
entry:
  %first = load ptr, ptr %plan
  %end_at = getelementptr ptr, ptr %plan, i64 1
  %end = load ptr, ptr %end_at
  br label %round
round:
  %left = phi i32 [%count, %entry], [%fewer, %round_done]
  br label %next
next:
  %step = phi ptr [%first, %round], [%following, %step_done]
  %parts_at = getelementptr i64, ptr %step, i64 2
  %parts = load i64, ptr %parts_at
  %large = icmp ugt i64 %parts, 1
  br i1 %large, label %claim, label %alone
claim:
  %claimed = cmpxchg ptr @taken, i64 0, i64 1 acquire monotonic
  %ours = extractvalue {i64, i1} %claimed, 1
  br i1 %ours, label %together, label %alone
together:
  call void @share(ptr %step, i64 %parts)
  store atomic i64 0, ptr @taken release, align 8
  br label %step_done
alone:
  %status = call i32 @do_part(ptr %step, i64 0, i64 1)
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %failure, label %step_done
step_done:
  %following = getelementptr i64, ptr %step, i64 3
  %more = icmp ult ptr %following, %end
  br i1 %more, label %next, label %round_done
round_done:
  %fewer = sub i32 %left, 1
  %again = icmp sgt i32 %fewer, 0
  br i1 %again, label %round, label %success
success:
  ret i32 0
failure:
  ret i32 %left
}

define internal i32 @do_part(ptr %step, i64 %part, i64 %parts) nounwind {
  %kernel = load ptr, ptr %step
  %arrays_at = getelementptr ptr, ptr %step, i64 1
  %arrays = load ptr, ptr %arrays_at
  %status = tail call i32 %kernel(ptr %arrays, i64 %part, i64 %parts)
  ret i32 %status
}

define internal void @share(ptr %step, i64 %parts) nounwind {
entry:
  store ptr %step, ptr @step
  br label %offer
offer:
  %offered = phi i64 [1, %entry], [%next_offer, %offer]
  %offer_slot = getelementptr [16 x i64], ptr @slots, i64 %offered
  store atomic i64 1, ptr %offer_slot release, align 8
  %next_offer = add i64 %offered, 1
  %more_offers = icmp ult i64 %next_offer, %parts
  br i1 %more_offers, label %offer, label %own
own:
  call i32 @do_part(ptr %step, i64 0, i64 %parts)
  br label %collect
collect:
  %part = phi i64 [1, %own], [%next_part, %collected]
  %slot = getelementptr [16 x i64], ptr @slots, i64 %part
  %withdrawn = cmpxchg ptr %slot, i64 1, i64 0 acquire acquire
  %untouched = extractvalue {i64, i1} %withdrawn, 1
  br i1 %untouched, label %stand_in, label %wait
stand_in:
  call i32 @do_part(ptr %step, i64 %part, i64 %parts)
  br label %collected
wait:
  %state = load atomic i64, ptr %slot acquire, align 8
  %idle = icmp eq i64 %state, 0
  br i1 %idle, label %collected, label %wait
collected:
  %next_part = add i64 %part, 1
  %more = icmp ult i64 %next_part, %parts
  br i1 %more, label %collect, label %done
done:
  ret void
}

; Does part number `part` of each shared step, until it has looked `patience` times in vain.
define void @work(i64 %part, i64 %patience) nounwind {
entry:
  %slot = getelementptr [16 x i64], ptr @slots, i64 %part
  br label %look
look:
  %left = phi i64 [%patience, %entry], [%patience, %help], [%fewer, %idle]
  %state = load atomic i64, ptr %slot monotonic, align 8
  %on_offer = icmp eq i64 %state, 1
  br i1 %on_offer, label %claim, label %idle
claim:
  %claimed = cmpxchg ptr %slot, i64 1, i64 2 acquire monotonic
  %ours = extractvalue {i64, i1} %claimed, 1
  br i1 %ours, label %help, label %idle
help:
  %step = load ptr, ptr @step
  %parts_at = getelementptr i64, ptr %step, i64 2
  %parts = load i64, ptr %parts_at
  call i32 @do_part(ptr %step, i64 %part, i64 %parts)
  store atomic i64 0, ptr %slot release, align 8
  br label %look
idle:
  %fewer = sub i64 %left, 1
  %again = icmp sgt i64 %fewer, 0
  br i1 %again, label %look, label %done
done:
  ret void
}
