; Fences for gfx942 and gfx950, after "Memory Model GFX942" in LLVM's AMDGPU guide.
;
; In its code sequences a release is `buffer_wbl2` and `s_waitcnt vmcnt(0)`, and an acquire is
; `s_waitcnt vmcnt(0)` and `buffer_inv`. The wait orders accesses; the cache operations are there
; for plain ones, which may sit dirty in an L2 or hit a stale line. An access that carries its
; scope (`sc1`, or `sc0 sc1`) is performed at that scope by the time it has been waited for, so
; between two such accesses the wait alone is the whole fence.

; LLVM 22 drops the wait after the write-back if nothing else is outstanding, so it is spelled out.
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
  call void @wait()
  ret void
}

define hidden void @wavebell_order_system() #1 {
  call void @wait()
  ret void
}

; What follows is stores and scoped accesses, which no stale line can affect.
define hidden i64 @wavebell_load_first(i64 %address) #1 {
  %value = call i64 @wavebell_load_device(i64 %address)
  call void @wait()
  ret i64 %value
}
