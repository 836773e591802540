//! Strings of bytes. The shared object has no C library, so nothing here may compile to `strlen`, `memcmp` or `memcpy`.

use core::ffi::c_char;
use core::hint::black_box;

/// # Safety
/// `text` is a C string that lasts while the result is used.
pub unsafe fn bytes(text: *const c_char) -> &'static [u8] {
    // SAFETY: the caller's contract.
    unsafe {
        let length = (0..).take_while(|&index| text.add(index).read_volatile() != 0).count();
        core::slice::from_raw_parts(text.cast(), length)
    }
}

pub fn same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && starts(a, b)
}

pub fn starts(text: &[u8], start: &[u8]) -> bool {
    after(text, start).is_some()
}

/// What follows `start`, if `text` starts with it.
pub fn after<'a>(text: &'a [u8], start: &[u8]) -> Option<&'a [u8]> {
    text.get(start.len()..).filter(|_| text.iter().zip(start).all(|(a, b)| black_box(a) == b))
}

/// The directory with its last slash, and the file's name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    let at = path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    path.split_at_checked(at).unwrap_or_default()
}

/// The entries of a list such as `a:b`.
pub fn entries(list: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    list.split(|&byte| byte == b':')
}

/// Joins the parts into a C string, if there is room.
pub fn join(room: &mut [u8], parts: &[&[u8]]) -> Option<*const c_char> {
    let mut places = room.iter_mut();
    for &byte in parts.iter().copied().flatten().chain(&[0]) {
        *places.next()? = black_box(byte);
    }
    Some(room.as_ptr().cast())
}
