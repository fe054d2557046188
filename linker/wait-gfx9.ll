; `s_waitcnt vmcnt(0)` in the encoding of gfx9, which no access is moved across.

declare void @llvm.amdgcn.s.waitcnt(i32 immarg)

define internal void @wait() #1 {
  fence syncscope("wavefront") acq_rel
  call void @llvm.amdgcn.s.waitcnt(i32 3952)
  fence syncscope("wavefront") acq_rel
  ret void
}
