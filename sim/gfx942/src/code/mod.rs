//! Code objects: parsed, decoded once, listed and patched.

mod elf;
mod kernel;
mod lines;
mod weakening;

pub(crate) use kernel::UserSgpr;
pub use kernel::{Argument, Kernel};
pub use weakening::Weakening;

use crate::LoadError;
use crate::isa::operand::RegisterSet;
use crate::isa::{Instruction, Word};
use crate::memory::number;
use elf::{Elf, content};
use kernel::{DESCRIPTOR_BYTES, Descriptor};
use std::sync::Arc;

/// A linked gfx942 code object, as `wavebell build` or `ld.lld -shared` writes it. Clones are cheap.
#[derive(Clone)]
pub struct CodeObject {
    parsed: Arc<Parsed>,
    /// Whether using a register waits for the load that fills it, rather than being a fault.
    pub(crate) interlocked: bool,
}

struct Parsed {
    file: Vec<u8>,
    elf: Elf,
    instructions: Vec<Instruction>,
    /// For each word of the text, the instruction that starts there.
    starts: Vec<Option<u32>>,
    vgpr_limit: usize,
}

impl CodeObject {
    /// Reads a code object. An instruction that is not modelled is an error only once a wave reaches it.
    pub fn parse(file: &[u8]) -> Result<Self, LoadError> {
        let mut elf = Elf::parse(file)?;
        for kernel in &mut elf.metadata.kernels {
            let missing = || content(format!("no descriptor for {}", kernel.name));
            let symbol = elf.symbols.iter().find(|symbol| symbol.name == kernel.descriptor_symbol);
            let address = symbol.ok_or_else(missing)?.range.start;
            let bytes =
                elf.image.get(address as usize..).and_then(|rest| rest.get(..DESCRIPTOR_BYTES));
            kernel.descriptor = Descriptor::parse(address, bytes.ok_or_else(missing)?);
            if kernel
                .arguments
                .iter()
                .any(|a| a.offset.saturating_add(a.size) > kernel.argument_bytes)
            {
                return Err(content(format!("an argument of {} leaves its segment", kernel.name)));
            }
        }
        let text = &elf.image[elf.text.range.start as usize..elf.text.range.end as usize];
        let (mut instructions, mut starts) = (Vec::new(), vec![None; text.len() / 4]);
        let (mut offset, mut used) = (0, RegisterSet::default());
        while offset + 4 <= text.len() {
            let word = Word(number(&text[offset..text.len().min(offset + 8)]));
            let instruction = Instruction::decode(elf.text.range.start + offset as u64, word);
            starts[offset / 4] = Some(instructions.len() as u32);
            offset += instruction.size as usize;
            used.add(&instruction.uses);
            instruction.op.fills().inspect(|fills| used.add(fills));
            instructions.push(instruction);
        }
        let parsed = Arc::new(Parsed {
            file: file.into(),
            elf,
            instructions,
            starts,
            vgpr_limit: used.vgpr_limit(),
        });
        Ok(Self { parsed, interlocked: false })
    }

    /// The file's bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.parsed.file
    }

    /// Its code object version.
    pub fn version(&self) -> u8 {
        self.parsed.elf.version
    }

    /// Every kernel.
    pub fn kernels(&self) -> &[Kernel] {
        &self.parsed.elf.metadata.kernels
    }

    /// The kernel of this name.
    pub fn kernel(&self, name: &str) -> Option<&Kernel> {
        self.kernels().iter().find(|kernel| kernel.name == name)
    }

    /// Where the variable of this name lies, from the start of a module.
    pub fn variable(&self, name: &str) -> Option<std::ops::Range<u64>> {
        let mut symbols = self.parsed.elf.symbols.iter();
        Some(symbols.find(|symbol| !symbol.is_function && symbol.name == name)?.range.clone())
    }

    /// Every instruction, in address order.
    pub fn instructions(&self) -> &[Instruction] {
        &self.parsed.instructions
    }

    /// The instructions of a kernel or other function, without those of its callees.
    pub fn instructions_of(&self, function: &str) -> Option<&[Instruction]> {
        let symbol = self
            .parsed
            .elf
            .symbols
            .iter()
            .find(|symbol| symbol.is_function && symbol.name == function)?;
        let index = |address| {
            self.instructions().partition_point(|instruction| instruction.address < address)
        };
        Some(&self.instructions()[index(symbol.range.start)..index(symbol.range.end)])
    }

    /// A copy with `s_nop` in place of the given instructions of this code object.
    pub fn without<'a>(&self, instructions: impl IntoIterator<Item = &'a Instruction>) -> Self {
        self.patched(instructions, |_, _| weakening::NOPS, false)
    }

    /// A copy in which the given instructions are weaker.
    ///
    /// A wait for a fence may serve a load's register too, and without the fence the compiler would
    /// have waited for that by itself. So the copy's waves do: using the register waits for it.
    pub fn weakened<'a>(
        &self,
        instructions: impl IntoIterator<Item = &'a Instruction>,
        how: Weakening,
    ) -> Self {
        self.patched(instructions, |instruction, word| how.apply(instruction, word), true)
    }

    fn patched<'a>(
        &self,
        instructions: impl IntoIterator<Item = &'a Instruction>,
        change: impl Fn(&Instruction, u64) -> u64,
        interlocked: bool,
    ) -> Self {
        let (mut file, text) = (self.parsed.file.clone(), &self.parsed.elf.text);
        for instruction in instructions {
            let offset = (instruction.address - text.range.start + text.file_offset) as usize;
            let bytes = &mut file[offset..][..instruction.size as usize];
            let word = change(instruction, number(bytes)).to_le_bytes();
            bytes.copy_from_slice(&word[..bytes.len()]);
        }
        Self { interlocked, ..Self::parse(&file).expect("only instructions have changed") }
    }

    pub(crate) fn instruction_at(&self, address: u64) -> Option<&Instruction> {
        let offset = address
            .checked_sub(self.parsed.elf.text.range.start)
            .filter(|offset| offset % 4 == 0)?;
        let index = (*self.parsed.starts.get(offset as usize / 4)?)?;
        Some(&self.parsed.instructions[index as usize])
    }

    /// Names the instruction at `address` for an error message.
    pub(crate) fn describe(&self, address: u64) -> String {
        let symbols = &self.parsed.elf.symbols;
        let function =
            symbols.iter().find(|symbol| symbol.is_function && symbol.range.contains(&address));
        let mnemonic =
            self.instruction_at(address).map_or("the jump that ended", Instruction::mnemonic);
        format!(
            "{mnemonic} at {address:#x} of {}",
            function.map_or("no function", |symbol| &symbol.name)
        )
    }

    /// One more than the highest vector register that any instruction names.
    pub(crate) fn vgpr_limit(&self) -> usize {
        self.parsed.vgpr_limit
    }

    pub(crate) fn image_bytes(&self) -> usize {
        self.parsed.elf.image.len()
    }

    /// The segments as they lie in device memory at `base`.
    pub(crate) fn image_at(&self, base: u64) -> Vec<u8> {
        let mut image = self.parsed.elf.image.clone();
        for &(place, target) in &self.parsed.elf.pointers {
            image[place as usize..][..8].copy_from_slice(&base.wrapping_add(target).to_le_bytes());
        }
        image
    }
}
