//! The items of a packed reply, in the order of their rows.

use super::tape::{TokenIndex, Value};

/// Where a row's item is on the tape.
#[derive(Clone, Copy, Default)]
pub(super) struct Slot {
    pub token: u32,
    /// See `Value::layout`. It is 0 while the slot is empty.
    pub layout: u32,
}

impl Slot {
    #[inline]
    pub fn token_index(self) -> Option<TokenIndex> {
        (self.layout != 0).then_some(TokenIndex(self.token))
    }
}

/// One slot for each row. Each item still has its `row` member.
#[derive(Clone, Copy)]
pub struct Items<'a> {
    pub(super) tape: Value<'a>,
    pub(super) slots: &'a [Slot],
    /// The reply was one JSON document, and nothing else.
    pub is_whole: bool,
}

impl<'a> Items<'a> {
    /// Each row's item.
    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = Option<Value<'a>>> {
        self.slots
            .iter()
            .map(move |slot| Some(self.tape.at(slot.token_index()?)))
    }

    /// The item of the row at `index`, from 0.
    #[inline]
    pub fn get(self, index: usize) -> Option<Value<'a>> {
        Some(self.tape.at(self.slots[index].token_index()?))
    }

    /// The rows in runs, so that keys need be looked at only once in each.
    #[inline]
    pub fn runs(self) -> impl Iterator<Item = Run<'a>> {
        let runs = self.slots.chunk_by(|one, next| one.layout == next.layout);
        runs.map(move |slots| Run(Items { slots, ..self }))
    }
}

/// Neighbouring rows that are all missing, or whose items differ only in their scalars.
#[derive(Clone, Copy)]
pub struct Run<'a>(Items<'a>);

impl<'a> Run<'a> {
    /// The number of rows.
    #[inline]
    pub fn count(self) -> usize {
        self.0.slots.len()
    }

    /// The first item, unless the rows are missing.
    #[inline]
    pub fn first(self) -> Option<Value<'a>> {
        self.0.iter().next()?
    }

    /// The value that stands in each item where `part` stands in the first.
    #[inline]
    pub fn same_member(self, part: Value) -> impl ExactSizeIterator<Item = Value<'a>> + use<'a> {
        let Items { tape, slots, .. } = self.0;
        let offset = part.index as u32 - slots[0].token;
        slots
            .iter()
            .map(move |slot| tape.at(TokenIndex(slot.token + offset)))
    }
}
