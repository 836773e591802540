//! A port's name: [`PREFIX`], 32 random digits, `@` and the host, and then `/` and a business card if other hosts can call it.
//! Its socket's name ends before the `@`.

use std::ffi::CStr;

pub const PREFIX: &str = "tutti-port-";

/// The name for a message: without the business card, whose secret must not get into a log.
pub fn without_secret(name: &CStr) -> String {
    let name = name.to_string_lossy();
    name.split_once('/').filter(|_| name.starts_with(PREFIX)).map_or(&*name, |it| it.0).into()
}
