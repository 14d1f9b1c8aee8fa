//! The three formats of answer. Each reader turns replies into lines of its columns.

pub mod json;
pub mod plain;
pub mod tags;

use arrow_array::ArrayRef;

use crate::pages::Pages;

pub trait Reader {
    /// Adds `m` lines for a packed reply, and says of each whether its row was found.
    fn read_packed(&mut self, text: &[u8], m: usize, found: &mut Vec<bool>);
    /// Adds one line for a single answer.
    fn read_single(&mut self, text: &[u8]);
    /// The columns built so far.
    fn finish(&mut self, pages: &mut Pages) -> Vec<ArrayRef>;
}
