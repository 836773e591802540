//! Reads from a module's `.eh_frame` how one frame leads to its caller's.
//!
//! A program's first collectives wait for it. So it knows only the forms that compilers use for ordinary functions, and follows
//! only the three registers that a walk needs, which is several times faster than a general reader.

use crate::arch::{FRAME_POINTER, STACK_POINTER};
use gimli::constants as dw;
use std::ops::Range;

/// Four bytes with a sign, which count from their own place.
const RELATIVE: u8 = dw::DW_EH_PE_pcrel.0 | dw::DW_EH_PE_sdata4.0;
/// The version of `.eh_frame_hdr`, and the encodings of its pointer, its count and its table.
const HEADER: [u8; 4] = [1, RELATIVE, dw::DW_EH_PE_udata4.0, dw::DW_EH_PE_datarel.0 | dw::DW_EH_PE_sdata4.0];

/// Where a frame keeps a register of its caller's.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum Saved {
    Unchanged,
    /// There is no caller.
    Undefined,
    /// From the top of the frame.
    At(i16),
    /// From the frame pointer.
    InFrame(i16),
}

/// A frame's *top* is its caller's stack pointer, which DWARF calls the CFA. It lies `size` above the register `base`.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) struct Rule {
    pub base: u16,
    pub size: u32,
    /// In place of those two, where the top is stored, from the frame pointer. GCC does that in a function that realigns the stack.
    pub stored_top: Option<i16>,
    pub return_address: Saved,
    pub frame_pointer: Saved,
}

#[derive(Clone)]
pub(crate) struct UnwindTables {
    /// The read-only segment that holds them, and the offset of `.eh_frame_hdr` in it.
    segment: Range<usize>,
    index: usize,
}

impl UnwindTables {
    pub fn of(headers: &[libc::Elf64_Phdr], bias: usize) -> Option<Self> {
        let addresses =
            |it: &libc::Elf64_Phdr| bias + it.p_vaddr as usize..bias + (it.p_vaddr + it.p_memsz) as usize;
        let index = addresses(headers.iter().find(|it| it.p_type == libc::PT_GNU_EH_FRAME)?).start;
        let read_only =
            headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0);
        let segment = read_only.map(addresses).find(|it| it.contains(&index))?;
        Some(Self { index: index - segment.start, segment })
    }

    /// The rule at an instruction.
    ///
    /// # Safety
    /// The module stays loaded meanwhile.
    #[inline(never)]
    pub unsafe fn rule(&self, code: usize) -> Option<Rule> {
        let start = std::ptr::with_exposed_provenance(self.segment.start);
        // SAFETY: the caller's contract. Nothing writes to the segment.
        let segment = unsafe { std::slice::from_raw_parts(start, self.segment.len()) };
        let mut index = Bytes(segment.get(self.index..)?);
        (index.take()? == HEADER).then_some(())?;
        let [_, count] = [index.word()?, index.word()?];
        let (rows, _) = index.part(8 * count as usize)?.0.as_chunks::<4>().0.as_chunks::<2>();
        let offset = |field: [u8; 4]| self.index.wrapping_add_signed(i32::from_ne_bytes(field) as isize);
        let address = |field| self.segment.start.wrapping_add(offset(field));
        let [function, at] = rows[rows.partition_point(|row| address(row[0]) <= code).checked_sub(1)?];

        let (mut entry, distance) = (Bytes::entry(segment, offset(at))?, code - address(function));
        let common = Bytes::entry(segment, (offset(at) + 4).checked_sub(entry.word()? as usize)?)?;
        let [_, len] = [entry.word()?, entry.word()?];
        (distance < len as usize).then_some(())?;
        entry.block()?;
        let (common, first) = Common::read(common)?;
        let unset = Rule {
            base: 0,
            size: 0,
            stored_top: None,
            return_address: Saved::Unchanged,
            frame_pointer: Saved::Unchanged,
        };
        let rule = common.run(entry, common.run(first, unset, 0)?, distance as u64)?;
        [STACK_POINTER, FRAME_POINTER].contains(&rule.base).then_some(rule)
    }
}

/// What the entries of many functions share, which DWARF calls a CIE.
struct Common {
    code_unit: u64,
    data_unit: i64,
    return_register: u64,
}

impl Common {
    /// Gives also the instructions that come before each function's own.
    fn read(mut bytes: Bytes<'_>) -> Option<(Self, Bytes<'_>)> {
        (bytes.word()? == 0 && bytes.take()? == [1]).then_some(())?;
        let letters = bytes.part(bytes.0.iter().position(|&it| it == 0)? + 1)?.0;
        let (code_unit, data_unit) = (bytes.unsigned()?, bytes.signed()?);
        let return_register = bytes.take::<1>()?[0].into();
        // The last letter stands for the encoding of addresses. A signal's frame has an `S`.
        let is_plain = matches!(letters, b"zR\0" | b"zPR\0" | b"zLR\0" | b"zPLR\0");
        (is_plain && bytes.block()?.0.last() == Some(&RELATIVE))
            .then_some((Self { code_unit, data_unit, return_register }, bytes))
    }

    /// Follows the instructions up to `distance` bytes into the function.
    fn run(&self, mut program: Bytes, first: Rule, mut distance: u64) -> Option<Rule> {
        let (mut rule, mut remembered) = (first, Vec::new());
        while let Some([byte]) = program.take() {
            // Three instructions have an operand in their low bits.
            let (operation, low) =
                if byte < 0x40 { (byte, 0) } else { (byte & 0xc0, u64::from(byte & 0x3f)) };
            let at = |units: i64| Some(Saved::At(units.checked_mul(self.data_unit)?.try_into().ok()?));
            let mut advance = 0;
            match dw::DwCfa(operation) {
                dw::DW_CFA_nop => {}
                dw::DW_CFA_GNU_args_size => _ = program.unsigned()?,
                dw::DW_CFA_advance_loc => advance = low,
                dw::DW_CFA_advance_loc1 => advance = u8::from_ne_bytes(program.take()?).into(),
                dw::DW_CFA_advance_loc2 => advance = u16::from_ne_bytes(program.take()?).into(),
                dw::DW_CFA_advance_loc4 => advance = program.word()?.into(),
                dw::DW_CFA_def_cfa => {
                    (rule.base, rule.size, rule.stored_top) = (program.number()?, program.number()?, None)
                }
                dw::DW_CFA_def_cfa_expression => {
                    let offset = program.block()?.frame_offset(&[dw::DW_OP_deref.0])?;
                    (rule.base, rule.stored_top) = (FRAME_POINTER, Some(offset))
                }
                dw::DW_CFA_expression => self.set(
                    &mut rule,
                    program.unsigned()?,
                    Saved::InFrame(program.block()?.frame_offset(&[])?),
                )?,
                dw::DW_CFA_def_cfa_register if rule.stored_top.is_none() => rule.base = program.number()?,
                dw::DW_CFA_def_cfa_offset if rule.stored_top.is_none() => rule.size = program.number()?,
                dw::DW_CFA_remember_state => remembered.push(rule),
                dw::DW_CFA_restore_state => rule = remembered.pop()?,
                dw::DW_CFA_offset => self.set(&mut rule, low, at(program.number()?)?)?,
                dw::DW_CFA_offset_extended => {
                    self.set(&mut rule, program.unsigned()?, at(program.number()?)?)?
                }
                dw::DW_CFA_undefined => self.set(&mut rule, program.unsigned()?, Saved::Undefined)?,
                dw::DW_CFA_restore if low == self.return_register => {
                    rule.return_address = first.return_address
                }
                dw::DW_CFA_restore => self.set(&mut rule, low, first.frame_pointer)?,
                // On AArch64, only vector registers have numbers that need it.
                dw::DW_CFA_restore_extended => _ = program.unsigned().filter(|&it| it >= 0x40)?,
                _ => return None,
            }
            let Some(left) = distance.checked_sub(advance.checked_mul(self.code_unit)?) else { break };
            distance = left;
        }
        Some(rule)
    }

    #[inline]
    fn set(&self, rule: &mut Rule, register: u64, saved: Saved) -> Option<()> {
        if register == self.return_register {
            rule.return_address = saved;
        } else if register == FRAME_POINTER.into() {
            rule.frame_pointer = saved;
        }
        (register != STACK_POINTER.into()).then_some(())
    }
}

struct Bytes<'a>(&'a [u8]);

impl<'a> Bytes<'a> {
    /// What follows the length at `offset`.
    fn entry(segment: &'a [u8], offset: usize) -> Option<Self> {
        let mut rest = Self(segment.get(offset..)?);
        rest.word().and_then(|len| rest.part(len as usize))
    }

    #[inline]
    fn part(&mut self, len: usize) -> Option<Self> {
        self.0.split_off(..len).map(Self)
    }

    #[inline]
    fn block(&mut self) -> Option<Self> {
        self.number().and_then(|len| self.part(len))
    }

    /// For an expression that adds an offset to the frame pointer, and then has just `rest`.
    fn frame_offset(mut self, rest: &[u8]) -> Option<i16> {
        (self.take()? == [dw::DW_OP_breg0.0 + FRAME_POINTER as u8]).then_some(())?;
        self.signed()?.try_into().ok().filter(|_| self.0 == rest)
    }

    #[inline]
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.part(N)?.0.try_into().ok()
    }

    #[inline]
    fn word(&mut self) -> Option<u32> {
        self.take().map(u32::from_ne_bytes)
    }

    /// A number with seven bits in each byte, and how many bits those are.
    #[inline]
    fn leb128(&mut self) -> Option<(u64, u32)> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.take()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((value, shift + 7));
            }
        }
        None
    }

    #[inline]
    fn unsigned(&mut self) -> Option<u64> {
        Some(self.leb128()?.0)
    }

    #[inline]
    fn signed(&mut self) -> Option<i64> {
        self.leb128().map(|(value, bits)| (value << (64 - bits)) as i64 >> (64 - bits))
    }

    #[inline]
    fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        self.unsigned()?.try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::modules::Module;
    use gimli::{
        BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, Register, RegisterRule, UnwindSection,
    };

    fn by_gimli(UnwindTables { segment, index }: &UnwindTables, code: u64) -> Option<Rule> {
        // SAFETY: the addresses lie in the segment, and no test unloads a module.
        let from =
            |at: u64| unsafe { std::slice::from_raw_parts(at as *const u8, segment.end - at as usize) };
        let index = (segment.start + index) as u64;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index);
        let index = EhFrameHdr::new(from(index), NativeEndian).parse(&bases, 8).ok()?;
        let start = index.eh_frame_ptr().direct().ok()?;
        let (section, bases) = (EhFrame::new(from(start), NativeEndian), bases.set_eh_frame(start));
        let entry = index.table()?.fde_for_address(&section, &bases, code, EhFrame::cie_from_offset).ok()?;
        let mut context = gimli::UnwindContext::new();
        let row = entry.unwind_info_for_address(&section, &bases, &mut context, code).ok()?;
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
        let saved = |register| match row.register(register) {
            None => Some(Saved::Unchanged),
            Some(RegisterRule::Undefined) => Some(Saved::Undefined),
            Some(RegisterRule::Offset(offset)) => Some(Saved::At(offset as i16)),
            _ => None,
        };
        Some(Rule {
            base: register.0,
            size: offset as u32,
            stored_top: None,
            return_address: saved(entry.cie().return_address_register())?,
            frame_pointer: saved(Register(FRAME_POINTER))?,
        })
    }

    #[test]
    fn rules_are_those_of_a_general_reader_throughout_the_program_and_its_libraries() {
        let has_no_expression =
            |it: &Rule| it.stored_top.is_none() && !matches!(it.frame_pointer, Saved::InFrame(_));
        let mut compared = 0;
        for module in Module::all() {
            let Some(tables) = &module.unwind_tables else { continue };
            for code in module.addresses.clone().step_by(module.addresses.len() / 5000 + 1) {
                // SAFETY: no test unloads a module.
                if let rule @ Some(_) = unsafe { tables.rule(code) }.filter(has_no_expression) {
                    assert_eq!(
                        rule,
                        by_gimli(tables, code as u64),
                        "{}+{:#x}",
                        module.name(),
                        code - module.bias
                    );
                    compared += 1;
                }
            }
        }
        assert!(compared > 1000, "{compared}");
    }
}
