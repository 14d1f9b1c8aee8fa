//! The JSON splitter: puts each item of `{"results": [...]}` in the slot that its `row` names.

use std::ops::Range;

use super::compact::Style;
use super::extract::balanced_end;
use super::fence;
use super::parser::Stop;
use super::strings::Surrogates;
use super::tape::{Tape, Type, Value};
use crate::scalars::Decimal;
use crate::{Faults, search};

/// A complete object that has a `row` member.
#[derive(Clone, Copy)]
struct Item {
    token: u32,
    /// 0 if the row is a number but no id, and `None` if it is not a number.
    id: Option<u32>,
    /// It has several `row` members, so it may be two items run together.
    merged: bool,
}

/// Splits JSON replies into rows. Reuse one, and it stops allocating.
///
/// ```
/// let mut scanner = rowpack_core::json::ResultScanner::default();
/// let (faults, items) = scanner.scan(br#"Sure: [{"row": 1, "v": 7}, {"row": 2, "v"#, 2);
/// let values: Vec<_> = items.map(|item| Some(item?.get(b"v")?.raw())).collect();
/// assert_eq!(values, [Some(&b"7"[..]), None]);
/// assert!(faults.cut);
/// ```
#[derive(Default)]
pub struct ResultScanner {
    tape: Tape,
    items: Vec<Item>,
    slots: Vec<Option<u32>>,
}

impl ResultScanner {
    /// Scans a reply that should hold rows 1 to `m`. Each item still has its `row` member.
    pub fn scan<'a>(
        &'a mut self,
        text: &'a [u8],
        m: usize,
    ) -> (Faults, impl ExactSizeIterator<Item = Option<Value<'a>>>) {
        let text = fence::strip(text);
        let faults = self.fill(text, m);
        let tape = &self.tape;
        (
            faults,
            self.slots
                .iter()
                .map(move |slot| Some(tape.value(text, (*slot)? as usize))),
        )
    }

    fn fill(&mut self, text: &[u8], m: usize) -> Faults {
        self.items.clear();
        self.slots.clear();
        self.slots.resize(m, None);
        let mut faults = Faults::default();
        let chosen = if self.tape.parse_document(text) {
            self.collect_items(text, 0)
        } else {
            self.salvage(text, &mut faults)
        };
        let differ = |first: u32, second: u32| {
            contradicts(
                self.tape.value(text, first as usize),
                self.tape.value(text, second as usize),
            )
        };
        for item in &self.items[chosen.clone()] {
            faults.conflict |= item.merged;
            let Some(id) = item.id else { continue };
            match self.slots.get_mut((id as usize).wrapping_sub(1)) {
                None => faults.stray = true,
                Some(slot @ None) => *slot = Some(item.token),
                Some(Some(first)) => {
                    faults.conflict = faults.conflict || differ(*first, item.token)
                }
            }
        }
        // Drafts and samples beside the chosen document fill no slot, but they can cast doubt.
        for item in self.items[..chosen.start]
            .iter()
            .chain(&self.items[chosen.end..])
        {
            if let Some(id) = item.id
                && let Some(Some(first)) = self.slots.get((id as usize).wrapping_sub(1))
            {
                faults.conflict = faults.conflict || differ(*first, item.token);
            }
        }
        faults
    }

    /// Parses from each bracket that is inside no other, and picks the one with the most items.
    #[cold]
    fn salvage(&mut self, text: &[u8], faults: &mut Faults) -> Range<usize> {
        self.tape.tokens.clear();
        let mut best = 0..0;
        let mut at = 0;
        while let Some(start) = search::either(text, at, b'{', b'[') {
            let root = self.tape.tokens.len();
            let step = self.tape.append(text, start);
            let items = self.collect_items(text, root);
            if items.len() > best.len() || best.is_empty() {
                faults.cut = step == Err(Stop::Cut);
                faults.damaged = step == Err(Stop::BadByte);
                best = items.clone();
            }
            if items.is_empty() {
                self.tape.tokens.truncate(root);
            }
            // What follows a bad byte is passed over: an array in there is not at the top level.
            at = match step {
                Ok(end) => end,
                Err(Stop::Cut) => break,
                Err(Stop::BadByte) => balanced_end(text, start, b"{[", b"}]").unwrap_or(text.len()),
            };
        }
        best
    }

    fn collect_items(&mut self, text: &[u8], root: usize) -> Range<usize> {
        let first = self.items.len();
        let root = self.tape.value(text, root);
        let list = if root.kind() == Type::Array {
            Some(root)
        } else {
            root.get(b"results")
        };
        // If the list is an object, its keys come by as well; they have no members.
        for child in list.into_iter().flat_map(Value::children) {
            let mut rows = child.members().filter(|(key, _)| key.is(b"row"));
            if let Some(row) = rows.next()
                && !child.span().is_empty()
            {
                let repeat = rows.last();
                let id = row_id(repeat.unwrap_or(row).1);
                self.items.push(Item {
                    token: child.index as u32,
                    id,
                    merged: repeat.is_some(),
                });
            }
        }
        first..self.items.len()
    }
}

#[inline]
fn row_id(row: Value) -> Option<u32> {
    match (row.kind(), row.raw()) {
        (Type::Integer, [ones]) => Some(u32::from(ones - b'0')),
        (Type::Integer, [tens @ b'1'..=b'9', ones]) => {
            Some(u32::from((tens - b'0') * 10 + (ones - b'0')))
        }
        (Type::Array | Type::Object, _) => None,
        _ => {
            let number = Decimal::read(row.content(Surrogates::Keep, &mut Vec::new()))?.nearest();
            Some(if number.fract() == 0.0 {
                number as u32
            } else {
                0
            })
        }
    }
}

/// Whether two items for one row differ. An empty repeat says nothing, so it does not count.
#[cold]
fn contradicts(first: Value, second: Value) -> bool {
    let written = |item: Value| {
        let mut out = Vec::new();
        item.write(
            Style {
                without_row: true,
                unescape: true,
            },
            &mut out,
        );
        out
    };
    let says_something = |item: Value| item.members().any(|(key, _)| !key.is(b"row"));
    says_something(second) && says_something(first) && written(first) != written(second)
}
