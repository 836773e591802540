//! Arguments that count only on the root.

use crate::info::Info;
use crate::{Arg, Handle, Object, Result};
use std::ffi::{CStr, OsStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

/// A string that counts only on the root. Elsewhere the pointer may lead anywhere.
#[derive(Clone, Copy)]
pub struct Text(*const c_char);

/// The same for a list of strings that ends with a null pointer, or is one.
#[derive(Clone, Copy)]
pub struct Arguments(*const *const c_char);

impl Text {
    /// # Safety
    /// If this process is the root, the pointer is null or leads to a string for as long as the value is used.
    pub unsafe fn new(pointer: *const c_char) -> Self {
        Self(pointer)
    }
}

impl Arg<Text> {
    pub(super) fn read(&self) -> Result<&CStr> {
        ensure!(!self.value.0.is_null(), Arg, "{} is a null pointer", self.name);
        // SAFETY: the contract of `new`.
        Ok(unsafe { CStr::from_ptr(self.value.0) })
    }
}

impl Arguments {
    pub(super) const NONE: Self = Self(std::ptr::null());

    /// # Safety
    /// As for [`Text::new`].
    pub unsafe fn new(pointer: *const *const c_char) -> Self {
        Self(pointer)
    }

    pub(super) fn read(self) -> impl Iterator<Item = OsString> {
        // SAFETY: the contract of `new`, and nothing past the null pointer is read.
        let word = move |index| unsafe {
            Some(*self.0.add(index)).filter(|it| !it.is_null()).map(|it| CStr::from_ptr(it))
        };
        (0..).take_while(move |_| !self.0.is_null()).map_while(word).map(to_os)
    }
}

pub(super) fn to_os(text: &CStr) -> OsString {
    OsStr::from_bytes(text.to_bytes()).into()
}

pub(super) fn info_of(info: Arg<Handle>) -> Result<Option<Rc<Info>>> {
    (info.value != Handle::NULL).then(|| <Info as Object>::get(info)).transpose()
}
