//! The names of the MPI calls, by the numbers that ranks show on the status board.

/// One text, since a table of pointers would be relocated at every start.
const NAMES: &str = include_str!(concat!(env!("OUT_DIR"), "/calls.txt"));

/// Where each name starts, and where one more would.
const STARTS: &[u16] = &include!(concat!(env!("OUT_DIR"), "/starts.rs"));

/// There is none for 0, which stands for no call.
pub fn call_name(number: u32) -> Option<&'static str> {
    let &[start, next, ..] = STARTS.get(number as usize..)? else { return None };
    Some(&NAMES[start.into()..usize::from(next) - 1]).filter(|name| !name.is_empty())
}

/// Whether the call works before `MPI_Init` and after `MPI_Finalize`.
pub fn works_anytime(number: u32) -> bool {
    include_bytes!(concat!(env!("OUT_DIR"), "/anytime")).get(number as usize) == Some(&1)
}

/// Whether the call is a test or a probe that does not wait.
#[inline]
pub fn is_poll(number: u32) -> bool {
    include_bytes!(concat!(env!("OUT_DIR"), "/polls")).get(number as usize) == Some(&1)
}

/// In the order of their numbers.
pub fn call_names() -> impl Iterator<Item = &'static str> {
    NAMES.lines()
}
