//! The row scanner: finds each row's block in a reply, and its tags in the same pass.
//!
//! Code fences need no stripping here or in `tags`: a fence holds neither `<` nor `>`, so it
//! always lies outside the markers.

use crate::chars::is_blank;
use crate::marker::{self, LARGEST_ID, Reading};
use crate::tags::{Field, Tags};
use crate::{Faults, Span, search};

#[derive(Clone, Copy, Default)]
struct Slot {
    filled: bool,
    block: Span,
    /// Set when a repeat left `block` blank, though `answer` is not.
    blank: bool,
    /// The row's first answer that was not blank. It outlives `filled`, to show conflicts.
    answer: Span,
    /// Where the block's fields start in `RowScanner::fields`, once they are read.
    fields: Option<u32>,
}

#[derive(Clone, Copy)]
struct OpenRow {
    id: u64,
    start: usize,
    fields: Option<u32>,
}

/// Splits replies into rows. Reuse one, and it stops allocating.
///
/// ```
/// let text = b"<row_2>no</row_2>";
/// let mut scanner = rowpack_core::RowScanner::default();
/// scanner.scan(text, 2, None);
/// let blocks: Vec<_> = scanner.blocks().map(|block| block.map(|span| span.of(text))).collect();
/// assert_eq!(blocks, [None, Some(&b"no"[..])]);
/// ```
#[derive(Default)]
pub struct RowScanner {
    slots: Vec<Slot>,
    fields: Vec<Field>,
    width: usize,
}

impl RowScanner {
    /// Scans a reply that should hold rows 1 to `m`, and reads `tags` in each row, if given.
    pub fn scan(&mut self, text: &[u8], m: usize, tags: Option<&Tags>) -> Faults {
        self.slots.clear();
        self.slots.resize(m, Slot::default());
        self.fields.clear();
        self.width = tags.map_or(0, Tags::count);
        let faults = self.find_blocks(text, tags);
        if let Some(tags) = tags {
            for slot in self.slots.iter_mut().filter(|slot| slot.filled) {
                if slot.fields.is_none() {
                    slot.fields = Some(self.fields.len() as u32);
                    tags.read_loose(text, slot.block, &mut self.fields);
                }
            }
        }
        faults
    }

    /// Each row's block in the text last scanned, verbatim.
    #[inline]
    pub fn blocks(&self) -> impl ExactSizeIterator<Item = Option<Span>> {
        self.slots
            .iter()
            .map(|slot| slot.filled.then_some(slot.block))
    }

    /// Each row's fields in the text last scanned, one for each tag.
    #[inline]
    pub fn fields(&self) -> impl ExactSizeIterator<Item = Option<&[Field]>> {
        self.slots.iter().map(|slot| {
            let first = slot.fields.filter(|_| slot.filled)? as usize;
            Some(&self.fields[first..first + self.width])
        })
    }

    fn find_blocks(&mut self, text: &[u8], tags: Option<&Tags>) -> Faults {
        let mut faults = Faults::default();
        let mut open: Option<OpenRow> = None;
        let mut at = 0;
        while let Some(start) = search::angle(text, at) {
            let (id, closes) = match marker::read(text, start) {
                Reading::Marker { id, closes, end } => {
                    at = end;
                    (id, closes)
                }
                Reading::Other => {
                    at = start + 1;
                    continue;
                }
                Reading::Unfinished => {
                    faults.cut = true;
                    break;
                }
            };
            if self.slot(id).is_none() {
                faults.stray = true;
                if id > LARGEST_ID {
                    continue;
                }
            }
            match open {
                Some(row) if row.id == id => {
                    if closes {
                        faults.conflict |= self.fill(text, row, start);
                        open = None;
                    }
                }
                _ if closes => {}
                _ => {
                    if let Some(row) = open {
                        faults.nesting = true;
                        self.empty(row.id);
                    }
                    let mut row = OpenRow {
                        id,
                        start: at,
                        fields: None,
                    };
                    let first = self.fields.len() as u32;
                    if let Some(tags) = tags
                        && let Some(end) = tags.read_regular(text, at, &mut self.fields)
                    {
                        row.fields = Some(first);
                        at = end;
                    }
                    open = Some(row);
                }
            }
        }
        if let Some(row) = open {
            faults.cut = true;
            self.empty(row.id);
        }
        faults
    }

    #[inline]
    fn slot(&mut self, id: u64) -> Option<&mut Slot> {
        self.slots.get_mut((id as usize).wrapping_sub(1))
    }

    fn empty(&mut self, id: u64) {
        if let Some(slot) = self.slot(id) {
            slot.filled = false;
        }
    }

    /// Offers a closed block to its slot. True if it contradicts an earlier answer.
    #[inline]
    fn fill(&mut self, text: &[u8], row: OpenRow, end: usize) -> bool {
        let Some(slot) = self.slot(row.id) else {
            return false;
        };
        let block = Span::new(row.start, end);
        if !slot.filled && slot.answer.is_empty() {
            *slot = Slot {
                filled: true,
                block,
                blank: false,
                answer: block,
                fields: row.fields,
            };
            return false;
        }
        slot.refill(text, block, row.fields)
    }
}

impl Slot {
    #[cold]
    fn refill(&mut self, text: &[u8], block: Span, fields: Option<u32>) -> bool {
        // The trimmed span is kept, so that many repeats do not walk the same blanks again.
        self.answer = self.answer.trim(text, is_blank);
        let answer = block.trim(text, is_blank);
        if !self.filled || self.answer.is_empty() || self.blank {
            *self = Slot {
                filled: true,
                block,
                fields,
                blank: answer.is_empty(),
                ..*self
            };
        }
        if self.answer.is_empty() {
            self.answer = answer;
        }
        !answer.is_empty() && answer.of(text) != self.answer.of(text)
    }
}
