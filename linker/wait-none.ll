; For GPUs that have no `buffer_wbl2`, and so no wait for LLVM to drop.

define internal void @wait() #1 {
  ret void
}
