; Fences for every other AMD GPU: LLVM's own, which follow each one's memory model. On gfx90a
; LLVM 22 drops the wait after a write-back if nothing else is outstanding, so it is spelled out.

define hidden void @wavebell_release() #1 {
  fence release
  call void @wait()
  ret void
}

define hidden void @wavebell_acquire() #1 {
  fence acquire
  ret void
}

define hidden void @wavebell_order_device() #1 {
  fence syncscope("agent") acq_rel
  ret void
}

define hidden void @wavebell_order_system() #1 {
  call void @wavebell_release()
  fence acquire
  ret void
}

define hidden i64 @wavebell_load_first(i64 %address) #1 {
  %word = inttoptr i64 %address to ptr addrspace(1)
  %value = load atomic i64, ptr addrspace(1) %word syncscope("agent") acquire, align 8
  ret i64 %value
}
