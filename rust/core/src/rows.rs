//! The row scanner: finds each row's block in a reply, and its tags in the same pass.
//!
//! Code fences need no stripping here or in `tags`: a fence holds neither `<` nor `>`, so it
//! always lies outside the markers.

use crate::chars::trim;
use crate::marker::{self, Exact, LARGEST_ID, Reading};
use crate::marks::{Class, Marked, Marks};
use crate::tags::{Field, Tags};
use crate::{Faults, RowState, Span};

#[derive(Clone, Copy, Default)]
struct Slot {
    filled: bool,
    /// It was opened and never closed.
    broken: bool,
    block: Span,
    /// Its number has had a block. This outlives `filled`, to show repeats.
    is_used: bool,
    /// `block` is known to have an answer in it, which no repeat replaces.
    is_kept: bool,
    /// Where the block's fields start in `RowScanner::fields`, once they are read.
    fields: Option<u32>,
}

#[derive(Clone, Copy)]
struct OpenRow {
    id: u64,
    start: usize,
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
    marks: Marks,
    slots: Vec<Slot>,
    fields: Vec<Field>,
    width: usize,
    is_regular: bool,
}

impl RowScanner {
    /// Scans a reply that should hold rows 1 to `m`, and reads `tags` in each row, if given.
    pub fn scan(&mut self, text: &[u8], m: usize, tags: Option<&Tags>) -> Faults {
        self.slots.clear();
        self.slots.resize(m, Slot::default());
        self.fields.clear();
        self.width = tags.map_or(0, Tags::count);
        let mut pass = Pass {
            marked: self.marks.mark(text, Class::Markup),
            slots: &mut self.slots,
            fields: &mut self.fields,
            tags,
            is_regular: true,
        };
        let faults = pass.find_blocks();
        pass.read_remaining_fields();
        self.is_regular = pass.is_regular;
        faults
    }

    /// Whether the text last scanned had no `<` but those of its rows and their tags.
    #[inline]
    pub fn was_regular(&self) -> bool {
        self.is_regular
    }

    /// Whether a text has any numbered row.
    pub fn has_rows(&mut self, text: &[u8]) -> bool {
        self.scan(text, 1, None).stray || self.slots[0].filled
    }

    /// Reads `tags` in the answer to a single row, which has no markers.
    ///
    /// ```
    /// use rowpack_core::{RowScanner, Tags};
    /// let (text, mut scanner) = (b"<City> Lima </city>", RowScanner::default());
    /// let fields = scanner.scan_single(text, &Tags::new(&["city"]));
    /// assert_eq!(fields[0].value(text, false, &mut Vec::new()), Some(&b"Lima"[..]));
    /// ```
    pub fn scan_single(&mut self, text: &[u8], tags: &Tags) -> &[Field] {
        self.slots.clear();
        self.fields.clear();
        let marked = self.marks.mark(text, Class::Markup);
        self.is_regular = tags.read(marked, Span::new(0, text.len()), &mut self.fields);
        &self.fields
    }

    /// The fields of the single answer last scanned.
    #[inline]
    pub fn single_fields(&self) -> &[Field] {
        &self.fields
    }

    /// Each row's block in the text last scanned, verbatim.
    #[inline]
    pub fn blocks(&self) -> impl ExactSizeIterator<Item = Option<Span>> {
        self.slots
            .iter()
            .map(|slot| slot.filled.then_some(slot.block))
    }

    /// The block of the row at `index`, from 0.
    #[inline]
    pub fn block(&self, index: usize) -> Option<Span> {
        let slot = &self.slots[index];
        slot.filled.then_some(slot.block)
    }

    /// Whether each row of the text last scanned is there. Its answer is yet to be checked.
    #[inline]
    pub fn states(&self) -> impl ExactSizeIterator<Item = RowState> {
        self.slots.iter().map(|slot| match slot {
            Slot { filled: true, .. } => RowState::Sound,
            Slot { broken: true, .. } => RowState::Broken,
            _ => RowState::Missing,
        })
    }

    /// Each row's fields in the text last scanned, one for each tag.
    #[inline]
    pub fn fields(&self) -> impl ExactSizeIterator<Item = Option<&[Field]>> + DoubleEndedIterator {
        self.slots.iter().map(|slot| {
            let first = slot.fields.filter(|_| slot.filled)? as usize;
            Some(&self.fields[first..first + self.width])
        })
    }
}

/// The number of each row marker in `text`.
pub fn row_numbers(text: &[u8]) -> Vec<usize> {
    let (mut numbers, mut at) = (Vec::new(), 0);
    while let Some(hop) = memchr::memchr(b'<', &text[at..]) {
        match marker::read(text, at + hop) {
            Reading::Marker { id, end, .. } => {
                numbers.push(id as usize);
                at = end;
            }
            Reading::Other => at += hop + 1,
            Reading::Unfinished => break,
        }
    }
    numbers
}

/// One walk over a reply.
struct Pass<'a> {
    marked: Marked<'a>,
    slots: &'a mut [Slot],
    fields: &'a mut Vec<Field>,
    tags: Option<&'a Tags>,
    is_regular: bool,
}

impl Pass<'_> {
    fn find_blocks(&mut self) -> Faults {
        let mut faults = Faults::default();
        let mut open: Option<OpenRow> = None;
        let (mut at, mut after_markers) = (0, 0);
        loop {
            if open.is_none() {
                let end = regular_rows(self.marked, at, self.tags, self.slots, self.fields);
                if end > at {
                    (at, after_markers) = (end, end);
                }
            }
            let Some(start) = self.marked.angle(at) else {
                break;
            };
            (at, self.is_regular) = (start + 1, false);
            match marker::read(self.marked.text, start) {
                Reading::Marker { id, closes, end } => {
                    open = self.meet(id, closes, Span::new(start, end), open, &mut faults);
                    (at, after_markers) = (end, end);
                }
                Reading::Other => {}
                Reading::Unfinished => {
                    faults.cut = true;
                    break;
                }
            }
        }
        if let Some(row) = open {
            faults.cut = true;
            self.empty(row.id);
        } else if after_markers > 0 && self.slots.last().is_some_and(|slot| !slot.filled) {
            let rest = trim(&self.marked.text[after_markers..]);
            let is_part_of_marker = rest.starts_with(b"<") && !rest.contains(&b'>');
            faults.ended = !rest.is_empty() && !is_part_of_marker;
        }
        faults
    }

    /// The whole rule for one marker. Returns the row that is open after it.
    fn meet(
        &mut self,
        id: u64,
        closes: bool,
        marker: Span,
        open: Option<OpenRow>,
        faults: &mut Faults,
    ) -> Option<OpenRow> {
        faults.stray |= self.slot(id).is_none();
        match open {
            Some(row) if row.id == id && closes => {
                let (text, block) = (self.marked.text, Span::new(row.start, marker.start()));
                faults.conflict |= self.slot(id).is_some_and(|slot| slot.offer(text, block));
                None
            }
            Some(row) if row.id == id => open,
            _ if closes || id > LARGEST_ID => open,
            _ => {
                if let Some(row) = open {
                    faults.nesting = true;
                    self.empty(row.id);
                }
                let start = marker.end();
                Some(OpenRow { id, start })
            }
        }
    }

    fn read_remaining_fields(&mut self) {
        let Some(tags) = self.tags else { return };
        for slot in self.slots.iter_mut() {
            if slot.fields.is_none() && slot.filled {
                slot.fields = Some(self.fields.len() as u32);
                tags.read(self.marked, slot.block, self.fields);
            }
        }
    }

    fn slot(&mut self, id: u64) -> Option<&mut Slot> {
        self.slots.get_mut((id as usize).wrapping_sub(1))
    }

    fn empty(&mut self, id: u64) {
        if let Some(slot) = self.slot(id) {
            (slot.filled, slot.broken) = (false, true);
        }
    }
}

/// The usual case: new rows, written just as the prompt asked. Takes as many as follow `at`,
/// fields and all, and returns the place from which the whole rule must go on.
#[inline(never)]
fn regular_rows(
    marked: Marked,
    mut at: usize,
    tags: Option<&Tags>,
    slots: &mut [Slot],
    fields: &mut Vec<Field>,
) -> usize {
    loop {
        let first = fields.len();
        let mut row = || {
            let opener = Exact::read(marked.text, marked.angle(at)?)?;
            let slot = slots.get_mut(opener.id.wrapping_sub(1));
            let slot = slot.filter(|slot| !slot.is_used)?;
            let rest = match tags {
                Some(tags) => tags.read_regular(marked, opener.end, fields)?,
                None => opener.end,
            };
            let stop = marked.angle(rest)?;
            let end = opener.skip_closer(marked.text, stop)?;
            *slot = Slot::first(Span::new(opener.end, stop), Some(first as u32));
            Some(end)
        };
        match row() {
            Some(end) => at = end,
            None => {
                fields.truncate(first);
                return at;
            }
        }
    }
}

impl Slot {
    #[inline]
    fn first(block: Span, fields: Option<u32>) -> Self {
        Slot {
            filled: true,
            broken: false,
            block,
            is_used: true,
            is_kept: false,
            fields,
        }
    }

    /// Offers a closed block, which takes the place of a blank one. True if it is a repeat.
    fn offer(&mut self, text: &[u8], block: Span) -> bool {
        let is_repeat = self.is_used;
        // Remembered, so that many repeats do not walk the same blanks again.
        self.is_kept = self.filled && (self.is_kept || !trim(self.block.of(text)).is_empty());
        if !self.is_kept {
            *self = Slot::first(block, None);
        }
        is_repeat
    }
}
