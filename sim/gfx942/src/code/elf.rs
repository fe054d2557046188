//! Reads the parts of an ELF file that loading needs.

use super::kernel::Metadata;
use crate::LoadError;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{
    LittleEndian as LE, Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget,
    SymbolKind, elf,
};
use std::ops::Range;

const EF_AMDGPU_MACH: u32 = 0xff;
const EF_AMDGPU_MACH_AMDGCN_GFX942: u32 = 0x4c;
const NT_AMDGPU_METADATA: u32 = 32;
const R_AMDGPU_ABS64: u32 = 3;
const R_AMDGPU_RELATIVE64: u32 = 13;
const MAX_IMAGE_BYTES: u64 = 1 << 30;

pub(super) struct Symbol {
    pub name: String,
    pub range: Range<u64>,
    pub is_function: bool,
}

/// The executable segment.
pub(super) struct Text {
    pub range: Range<u64>,
    pub file_offset: u64,
}

pub(super) struct Elf {
    /// The loaded segments, each at its own address.
    pub image: Vec<u8>,
    pub text: Text,
    pub symbols: Vec<Symbol>,
    /// Where a pointer goes, and the address in the image that it points to.
    pub pointers: Vec<(u64, u64)>,
    pub metadata: Metadata,
    /// The code object version.
    pub version: u8,
}

pub(super) fn content(message: impl Into<String>) -> LoadError {
    LoadError::Content(message.into())
}

/// What a code object for any AMD GPU says about its kernels. A linker that compiles in several
/// partitions, as for relocatable device code, leaves a note for each.
pub(super) fn metadata(bytes: &[u8]) -> Result<Metadata, LoadError> {
    let mut all = None::<Metadata>;
    for segment in ElfFile64::<LE>::parse(bytes)?.elf_program_headers() {
        let mut notes = segment.notes(LE, bytes)?;
        while let Some(note) = notes.as_mut().map(|notes| notes.next()).transpose()?.flatten() {
            if note.name() == b"AMDGPU" && note.n_type(LE) == NT_AMDGPU_METADATA {
                let part: Metadata = rmp_serde::from_slice(note.desc())?;
                all.get_or_insert_default().kernels.extend(part.kernels);
            }
        }
    }
    all.ok_or_else(|| content("no metadata note"))
}

impl Elf {
    pub fn parse(bytes: &[u8]) -> Result<Self, LoadError> {
        let file = ElfFile64::<LE>::parse(bytes)?;
        let header = file.elf_header();
        let (machine, kind, flags) = (header.e_machine(LE), header.e_type(LE), header.e_flags(LE));
        if (machine, kind, flags & EF_AMDGPU_MACH)
            != (elf::EM_AMDGPU, elf::ET_DYN, EF_AMDGPU_MACH_AMDGCN_GFX942)
        {
            return Err(LoadError::Target { machine, kind, flags });
        }
        // ABI version 3 is code object version 5.
        let version = header.e_ident().abi_version.saturating_add(2);
        let (mut image, mut text) = (Vec::new(), None);
        for segment in file.elf_program_headers() {
            if segment.p_type(LE) != elf::PT_LOAD {
                continue;
            }
            let data =
                segment.data(LE, bytes).map_err(|()| content("a segment leaves the file"))?;
            let start = segment.p_vaddr(LE);
            let end = start.saturating_add(segment.p_memsz(LE).max(data.len() as u64));
            if end > MAX_IMAGE_BYTES {
                return Err(content(format!("a segment ends at {end:#x}")));
            }
            image.resize(image.len().max(end as usize), 0);
            image[start as usize..][..data.len()].copy_from_slice(data);
            if segment.p_flags(LE) & elf::PF_X != 0 {
                let found = Text {
                    range: start..start + data.len() as u64,
                    file_offset: segment.p_offset(LE),
                };
                if text.replace(found).is_some() {
                    return Err(content("more than one executable segment"));
                }
            }
        }
        let symbols =
            file.symbols().chain(file.dynamic_symbols()).filter(|symbol| !symbol.is_undefined());
        let symbols = symbols.map(|symbol| {
            let range = symbol.address()..symbol.address().saturating_add(symbol.size());
            Ok(Symbol {
                name: symbol.name()?.into(),
                range,
                is_function: symbol.kind() == SymbolKind::Text,
            })
        });
        Ok(Self {
            symbols: symbols.collect::<Result<_, LoadError>>()?,
            pointers: pointers(&file, image.len() as u64)?,
            text: text.ok_or_else(|| content("no executable segment"))?,
            metadata: metadata(bytes)?,
            image,
            version,
        })
    }
}

fn pointers(file: &ElfFile64<LE>, image_bytes: u64) -> Result<Vec<(u64, u64)>, LoadError> {
    let resolve = |(place, relocation): (u64, object::Relocation)| {
        let base = match (relocation.flags(), relocation.target(), file.dynamic_symbol_table()) {
            _ if place.saturating_add(8) > image_bytes => {
                return Err(content("a relocation leaves the image"));
            }
            (RelocationFlags::Elf { r_type: R_AMDGPU_RELATIVE64 }, ..) => 0,
            (
                RelocationFlags::Elf { r_type: R_AMDGPU_ABS64 },
                RelocationTarget::Symbol(index),
                Some(table),
            ) => {
                let symbol = table.symbol_by_index(index)?;
                if symbol.is_undefined() {
                    return Err(content(format!("undefined symbol {}", symbol.name()?)));
                }
                symbol.address()
            }
            (other, ..) => return Err(content(format!("relocation {other:?} is not modelled"))),
        };
        Ok((place, base.wrapping_add_signed(relocation.addend())))
    };
    file.dynamic_relocations().into_iter().flatten().map(resolve).collect()
}
