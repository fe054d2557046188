//! Modules, their kernels, and launches.

use super::handles::{Kernel, LoadedModule};
use super::queue::Command;
use super::{Cause, Handle, Ordinal, Result, Runtime, fail, require};
use crate::{Code, Launch, Machine, Module};
use std::collections::HashMap;
use std::ffi::c_void;

impl<M: Machine> Runtime<M> {
    /// Loads code onto `device`.
    pub fn load_module(&self, device: Ordinal, code: &M::Code) -> Result<Handle> {
        let on = self.device(device);
        let mut state = if self.rules.loading_waits { on.lock_drained() } else { on.lock() };
        let loaded = LoadedModule { module: state.gpu.load(code), kernels: HashMap::new() };
        drop(state);
        let mut objects = self.objects.lock();
        let handle = objects.new_handle();
        Ok(objects.modules.insert(handle, device, loaded))
    }

    /// Waits for the device's work, and unloads the module. Its kernels go with it.
    pub fn unload_module(&self, module: Handle) -> Result {
        self.refuse_during_capture(None)?;
        let mut objects = self.objects.lock();
        let (device, loaded) = objects.modules.remove(module)?;
        loaded.kernels.values().try_for_each(|&kernel| objects.kernels.remove(kernel).map(drop))?;
        drop(objects);
        self.device(device).lock_drained().gpu.unload(&loaded.module);
        Ok(())
    }

    /// Finds a kernel by name.
    pub fn find_kernel(&self, module: Handle, name: &str) -> Result<Handle> {
        let mut objects = self.objects.lock();
        let handle = objects.new_handle();
        let (device, loaded) = objects.modules.get(module)?;
        if let Some(&known) = loaded.kernels.get(name) {
            return Ok(known);
        }
        loaded.module.code().argument_sizes(name)?;
        loaded.kernels.insert(name.into(), handle);
        objects.kernels.insert(handle, device, Kernel { module, name: name.into() });
        drop(objects);
        if self.rules.loading_waits {
            drop(self.device(device).lock_drained());
        }
        Ok(handle)
    }

    /// What has been loaded.
    pub fn module(&self, module: Handle) -> Result<Module<M::Code>> {
        Ok(self.objects.lock().modules.get(module)?.1.module.clone())
    }

    /// A kernel's device, module and name.
    pub fn kernel(&self, kernel: Handle) -> Result<(Ordinal, Module<M::Code>, String)> {
        let mut objects = self.objects.lock();
        let (device, Kernel { module, name }) = objects.kernels.get(kernel)?;
        let (module, name) = (*module, name.clone());
        Ok((device, objects.modules.get(module)?.1.module.clone(), name))
    }

    /// How many blocks of this size one unit holds at once.
    pub fn occupancy(&self, kernel: Handle, threads: i32, shared_bytes: usize) -> Result<i32> {
        let (_, module, name) = self.kernel(kernel)?;
        require(threads > 0, "a block has no threads")?;
        let shared_bytes = shared_bytes.try_into().unwrap_or(u32::MAX);
        let footprint = module.code().footprint(&name, [threads as u32, 1, 1], shared_bytes);
        Ok(footprint.map_or(0, |footprint| footprint.count_in(M::Code::UNIT) as i32))
    }

    /// Copies the arguments and queues the kernel. `shape` is the grid and then the block.
    ///
    /// # Safety
    /// `parameters` is null, or has for each of the kernel's arguments a pointer that is null or
    /// points to a value of the argument's size.
    #[allow(unsafe_code)]
    pub unsafe fn launch(
        &'static self,
        (current, stream): (Ordinal, Handle),
        kernel: Handle,
        [grid, block]: [[u32; 3]; 2],
        dynamic_shared: u32,
        [parameters, extra]: [*mut *mut c_void; 2],
    ) -> Result {
        let (device, module, kernel) = self.kernel(kernel)?;
        let (on, _) = self.find_stream(current, stream)?;
        require(on == device, "the stream and the module are on different devices")?;
        require(current == device, "the module is not on this thread's device")?;
        if !extra.is_null() {
            return fail(Cause::NotSupported, "arguments in `extra` are not modelled");
        }
        let mut arguments = Vec::new();
        for (index, size) in module.code().argument_sizes(&kernel)?.into_iter().enumerate() {
            require(!parameters.is_null(), "the kernel has arguments, and none are passed")?;
            // SAFETY: the caller guarantees a pointer for each argument.
            let value = unsafe { parameters.add(index).read() };
            require(!value.is_null(), "the pointer to an argument is null")?;
            // SAFETY: it is not null, so the caller guarantees a value of this size.
            arguments.push(unsafe { std::slice::from_raw_parts(value.cast(), size) }.into());
        }
        let launch = Launch { module, kernel, grid, block, dynamic_shared, arguments };
        launch.check()?;
        self.submit(current, stream, vec![Command::Launch(launch)])
    }
}
