//! The profile as one HTML page that needs nothing else. Its script draws it from the data.

use crate::Histogram;
use crate::tally::{Line, Rank, Tally};
use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Data<'a> {
    headlines: [String; 3],
    ranks: &'a [Rank],
    lines: Vec<&'a Line>,
    callers: Vec<&'a Line>,
    ranks_a_cell: usize,
    map: &'a [Vec<u64>],
    sizes: &'a Histogram,
}

impl Tally {
    pub fn page(&self) -> String {
        let data = Data {
            headlines: self.headlines(),
            ranks: &self.ranks,
            lines: self.lines(),
            callers: self.lines_by_caller(),
            ranks_a_cell: self.ranks_a_cell,
            map: &self.map,
            sizes: &self.sizes,
        };
        // Inside a script element, only `<` can start markup.
        let data = serde_json::to_string(&data).expect("all keys are text").replace('<', "\\u003c");
        include_str!("page.html").replace("@SCRIPT@", include_str!("page.js")).replace("@DATA@", &data)
    }
}
