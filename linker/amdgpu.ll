; Memory accesses for device-core's amdgpu layer, which Rust cannot express: a scope narrower than
; the system, and the global and constant address spaces. `wavebell build` appends the other
; files that `targets/` names for a GPU, turns all into bitcode and links that into every kernel.

target datalayout = "e-m:e-p:64:64-p1:64:64-p2:32:32-p3:32:32-p4:64:64-p5:32:32-p6:32:32-p7:160:256:256:32-p8:128:128:128:48-p9:192:256:256:32-i64:64-v16:16-v24:32-v32:32-v48:64-v96:128-v192:256-v256:256-v512:512-v1024:1024-v2048:2048-n32:64-S32-A5-G1-ni:7:8:9"
target triple = "amdgcn-amd-amdhsa"

attributes #0 = { alwaysinline nounwind }
attributes #1 = { alwaysinline convergent nounwind }
!0 = !{}

declare i64 @llvm.readsteadycounter()
declare ptr addrspace(4) @llvm.amdgcn.implicitarg.ptr()
declare ptr addrspace(4) @llvm.amdgcn.kernarg.segment.ptr()
declare float @llvm.sqrt.f32(float)
declare double @llvm.sqrt.f64(double)
declare void @llvm.amdgcn.wave.barrier()
declare void @llvm.amdgcn.s.barrier()

define hidden ptr @wavebell_global(i64 %address) #0 {
  %global = inttoptr i64 %address to ptr addrspace(1)
  %generic = addrspacecast ptr addrspace(1) %global to ptr
  ret ptr %generic
}

define hidden ptr @wavebell_constant(i64 %address) #0 {
  %constant = inttoptr i64 %address to ptr addrspace(4)
  %generic = addrspacecast ptr addrspace(4) %constant to ptr
  ret ptr %generic
}

define hidden ptr @wavebell_hidden_arguments() #0 {
  %constant = call ptr addrspace(4) @llvm.amdgcn.implicitarg.ptr()
  %generic = addrspacecast ptr addrspace(4) %constant to ptr
  ret ptr %generic
}

; The empty assembly hides that two calls give the same pointer, so loads are not shared between them.
define hidden ptr @wavebell_arguments() #0 {
  %segment = call ptr addrspace(4) @llvm.amdgcn.kernarg.segment.ptr()
  %hidden = call ptr addrspace(4) asm sideeffect "", "=s,0"(ptr addrspace(4) %segment) nounwind willreturn memory(inaccessiblemem: readwrite)
  %generic = addrspacecast ptr addrspace(4) %hidden to ptr
  ret ptr %generic
}

; The same number, of which the compiler then knows nothing.
define hidden i32 @wavebell_opaque(i32 %value) #0 {
  %same = call i32 asm sideeffect "", "=v,0"(i32 %value) nounwind willreturn memory(inaccessiblemem: readwrite)
  ret i32 %same
}

define hidden float @wavebell_sqrt(float %value) #0 {
  %root = call float @llvm.sqrt.f32(float %value)
  ret float %root
}

define hidden double @wavebell_sqrt_f64(double %value) #0 {
  %root = call double @llvm.sqrt.f64(double %value)
  ret double %root
}

; LLVM takes `v_cvt_pk_bf16_f32` where the GPU has it.
define hidden i32 @wavebell_to_bf16x2(float %low, float %high) #0 {
  %one = insertelement <2 x float> poison, float %low, i32 0
  %two = insertelement <2 x float> %one, float %high, i32 1
  %rounded = fptrunc <2 x float> %two to <2 x bfloat>
  %pair = bitcast <2 x bfloat> %rounded to i32
  ret i32 %pair
}

define hidden i64 @wavebell_clock() #0 {
  %ticks = call i64 @llvm.readsteadycounter()
  ret i64 %ticks
}

; The lanes of a wave share one instruction stream, so only the compiler needs holding back.
define hidden void @wavebell_sync_wave() #1 {
  fence syncscope("wavefront") acq_rel
  call void @llvm.amdgcn.wave.barrier()
  ret void
}

define hidden void @wavebell_sync_block() #1 {
  fence syncscope("workgroup") release
  call void @llvm.amdgcn.s.barrier()
  fence syncscope("workgroup") acquire
  ret void
}

define hidden i64 @wavebell_load_device(i64 %address) #0 {
  %word = inttoptr i64 %address to ptr addrspace(1)
  %value = load atomic i64, ptr addrspace(1) %word syncscope("agent") monotonic, align 8
  ret i64 %value
}

define hidden i64 @wavebell_load_system(i64 %address) #0 {
  %word = inttoptr i64 %address to ptr addrspace(1)
  %value = load atomic i64, ptr addrspace(1) %word monotonic, align 8
  ret i64 %value
}

define hidden void @wavebell_store_device(i64 %address, i64 %value) #0 {
  %word = inttoptr i64 %address to ptr addrspace(1)
  store atomic i64 %value, ptr addrspace(1) %word syncscope("agent") monotonic, align 8
  ret void
}

define hidden void @wavebell_store_record(i64 %address, i32 %value) #0 {
  %word = inttoptr i64 %address to ptr addrspace(1)
  store atomic i32 %value, ptr addrspace(1) %word monotonic, align 4
  ret void
}

define hidden void @wavebell_store_register(i64 %address, i64 %value) #0 {
  %word = inttoptr i64 %address to ptr addrspace(1)
  store atomic i64 %value, ptr addrspace(1) %word monotonic, align 8
  ret void
}

define internal <4 x i32> @slot(i32 %a, i32 %b, i32 %c, i32 %d) #0 {
  %one = insertelement <4 x i32> poison, i32 %a, i32 0
  %two = insertelement <4 x i32> %one, i32 %b, i32 1
  %three = insertelement <4 x i32> %two, i32 %c, i32 2
  %four = insertelement <4 x i32> %three, i32 %d, i32 3
  ret <4 x i32> %four
}

define hidden void @wavebell_store_slot(i64 %address, i32 %a, i32 %b, i32 %c, i32 %d) #0 {
  %place = inttoptr i64 %address to ptr addrspace(1)
  %slot = call <4 x i32> @slot(i32 %a, i32 %b, i32 %c, i32 %d)
  store <4 x i32> %slot, ptr addrspace(1) %place, align 16
  ret void
}

; No atomic store is 128 bits wide. A volatile one has the cache policy of system scope, and is
; waited for.
define hidden void @wavebell_store_slot_system(i64 %address, i32 %a, i32 %b, i32 %c, i32 %d) #0 {
  %place = inttoptr i64 %address to ptr addrspace(1)
  %slot = call <4 x i32> @slot(i32 %a, i32 %b, i32 %c, i32 %d)
  store volatile <4 x i32> %slot, ptr addrspace(1) %place, align 16
  ret void
}

; The words of the read-modify-writes are in this GPU's own memory. Saying so keeps `and`, `or`
; and `xor`, which PCIe lacks, from becoming compare-and-swap loops.

define hidden i64 @wavebell_fetch_add(i64 %address, i64 %value) #0 {
  %word = inttoptr i64 %address to ptr addrspace(1)
  %old = atomicrmw add ptr addrspace(1) %word, i64 %value syncscope("agent") monotonic, align 8, !amdgpu.no.fine.grained.memory !0, !amdgpu.no.remote.memory !0
  ret i64 %old
}

define hidden void @wavebell_store_low(i64 %address, i32 %value) #0 {
  %word = inttoptr i64 %address to ptr addrspace(1)
  store atomic i32 %value, ptr addrspace(1) %word syncscope("agent") monotonic, align 8
  ret void
}

define hidden i32 @wavebell_fetch_add_low(i64 %address, i32 %value) #0 {
  %word = inttoptr i64 %address to ptr addrspace(1)
  %old = atomicrmw add ptr addrspace(1) %word, i32 %value syncscope("agent") monotonic, align 8, !amdgpu.no.fine.grained.memory !0, !amdgpu.no.remote.memory !0
  ret i32 %old
}

define hidden i64 @wavebell_fetch_and(i64 %address, i64 %value) #0 {
  %word = inttoptr i64 %address to ptr addrspace(1)
  %old = atomicrmw and ptr addrspace(1) %word, i64 %value syncscope("agent") monotonic, align 8, !amdgpu.no.fine.grained.memory !0, !amdgpu.no.remote.memory !0
  ret i64 %old
}

define hidden i64 @wavebell_fetch_or(i64 %address, i64 %value) #0 {
  %word = inttoptr i64 %address to ptr addrspace(1)
  %old = atomicrmw or ptr addrspace(1) %word, i64 %value syncscope("agent") monotonic, align 8, !amdgpu.no.fine.grained.memory !0, !amdgpu.no.remote.memory !0
  ret i64 %old
}

define hidden i64 @wavebell_fetch_xor(i64 %address, i64 %value) #0 {
  %word = inttoptr i64 %address to ptr addrspace(1)
  %old = atomicrmw xor ptr addrspace(1) %word, i64 %value syncscope("agent") monotonic, align 8, !amdgpu.no.fine.grained.memory !0, !amdgpu.no.remote.memory !0
  ret i64 %old
}

define hidden i64 @wavebell_compare_swap(i64 %address, i64 %expected, i64 %value) #0 {
  %word = inttoptr i64 %address to ptr addrspace(1)
  %both = cmpxchg ptr addrspace(1) %word, i64 %expected, i64 %value syncscope("agent") monotonic monotonic, align 8
  %old = extractvalue { i64, i1 } %both, 0
  ret i64 %old
}
