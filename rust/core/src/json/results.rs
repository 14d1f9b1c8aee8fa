//! The JSON splitter: puts each item of `{"results": [...]}` in the slot that its `row` names.

use std::ops::Range;

use super::compact::Style;
use super::extract::balanced_end;
use super::fence;
use super::items::{Items, Slot};
use super::lexer::{End, Stop, is_ignorable_tail};
use super::parser::Parser;
use super::shapes::{Gathered, ItemRule, last_item_id, row_number};
use super::strings::Surrogates;
use super::tape::{Tape, TokenIndex, Value};
use super::token::Type;
use crate::chars::trim;
use crate::{Faults, RowState};

/// A complete object that has a `row` member.
#[derive(Clone, Copy)]
struct Item {
    slot: Slot,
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
/// let values: Vec<_> = items.iter().map(|item| Some(item?.get(b"v")?.raw())).collect();
/// assert_eq!(values, [Some(&b"7"[..]), None]);
/// assert!(faults.cut);
/// ```
#[derive(Default)]
pub struct ResultScanner {
    tape: Tape,
    items: Vec<Item>,
    slots: Vec<Slot>,
    /// For a reply that the plain scan could not read whole.
    gathered: Gathered,
    is_whole: bool,
}

impl ResultScanner {
    /// Scans a reply that should hold rows 1 to `m`.
    pub fn scan<'a>(&'a mut self, text: &'a [u8], m: usize) -> (Faults, Items<'a>) {
        let text = fence::strip(text);
        let faults = self.fill_slots(text, m);
        let (tape, slots) = (self.tape.value(text, 0), &self.slots);
        (
            faults,
            Items {
                tape,
                slots,
                is_whole: self.is_whole,
            },
        )
    }

    /// Like [`ResultScanner::scan`], but it mends what has one reading, goes on past a damaged
    /// item, and knows other layouts. `states` gets an entry for each row.
    pub fn scan_carefully<'a>(
        &'a mut self,
        text: &'a [u8],
        m: usize,
        rule: ItemRule,
        states: &mut Vec<RowState>,
    ) -> (Faults, Items<'a>) {
        let mut text = fence::strip(text);
        self.gathered.broken.clear();
        self.is_whole = false;
        let plain = (rule.row_key == "row").then(|| self.fill_slots(text, m));
        let faults = match plain.filter(|faults| self.has_every_item(text, faults.damaged)) {
            Some(faults) => {
                let unfinished = faults.cut.then(|| last_item_id(text)).flatten();
                self.gathered
                    .broken
                    .extend(unfinished.map(|id| (id, text.len())));
                faults
            }
            None => {
                let faults = self.gather(text, m, rule);
                text = &self.gathered.json;
                faults
            }
        };
        let first = states.len();
        states.extend(self.slots.iter().map(|slot| match slot.token_index() {
            Some(_) => RowState::Sound,
            None => RowState::Missing,
        }));
        for &(id, _) in &self.gathered.broken {
            if let Some(state @ RowState::Missing) =
                states[first..].get_mut((id as usize).wrapping_sub(1))
            {
                *state = RowState::Broken;
            }
        }
        let (tape, slots) = (self.tape.value(text, 0), &self.slots);
        (
            faults,
            Items {
                tape,
                slots,
                is_whole: self.is_whole,
            },
        )
    }

    /// Whether the plain scan found items, and no other can follow any damage.
    fn has_every_item(&self, text: &[u8], is_damaged: bool) -> bool {
        self.items.last().is_some_and(|last| {
            let end = || self.tape.value(text, last.slot.token as usize).span().end();
            !is_damaged || !text[end()..].contains(&b'{')
        })
    }

    /// After a careful scan of `text`: each damaged item's number, and the text up to its fault.
    pub fn damage<'a>(&self, text: &'a [u8]) -> impl Iterator<Item = (usize, &'a [u8])> {
        let text = fence::strip(text);
        let broken = self
            .gathered
            .broken
            .iter()
            .filter(move |(_, fault)| *fault < text.len());
        broken.map(move |&(id, fault)| (id as usize, &text[..fault]))
    }

    /// The number of each item of `text`.
    pub fn numbers(&mut self, text: &[u8], rule: ItemRule) -> Vec<usize> {
        let found = Gathered::new(fence::strip(text), rule, &mut self.tape);
        let broken = found.broken.into_iter().map(|(id, _)| id);
        let ids = found.ids.into_iter().flatten().chain(broken);
        ids.map(|id| id as usize).collect()
    }

    #[cold]
    fn gather(&mut self, text: &[u8], m: usize, rule: ItemRule) -> Faults {
        self.gathered = Gathered::new(text, rule, &mut self.tape);
        let found = &self.gathered;
        let mut faults = Faults {
            cut: found.cut,
            damaged: found.damaged,
            ..Faults::default()
        };
        self.slots.clear();
        self.slots.resize(m, Slot::default());
        self.items.clear();
        let Some(list) = self.tape.parse(&found.json) else {
            faults.damaged = true; // it nests too deep
            return faults;
        };
        if found.unnumbered && found.ids.len() != m {
            faults.unnumbered = true;
            return faults;
        }
        for (item, &id) in list.children().zip(&found.ids) {
            let (token, layout) = (item.index as u32, item.layout());
            let (slot, merged) = (Slot { token, layout }, id.is_none());
            self.items.push(Item { slot, id, merged });
        }
        fill(
            &mut self.slots,
            &self.items,
            0..self.items.len(),
            list,
            &mut faults,
        );
        for &(id, fault) in &found.broken {
            match self.slots.get((id as usize).wrapping_sub(1)) {
                Some(slot) => faults.conflict |= slot.token_index().is_some() && fault < text.len(),
                None => faults.stray = true,
            }
        }
        // Loose objects have no bracket to close them, so only prose shows that they ended.
        let is_open = found.cut || text.ends_with(b"}") || text.ends_with(b",");
        faults.ended = lacks_last(&self.slots, &self.items) && !is_open;
        faults
    }

    fn fill_slots(&mut self, text: &[u8], m: usize) -> Faults {
        let mut faults = Faults::default();
        let mut parser = self.tape.parser(text);
        self.items.clear();
        // A text that opens with a bracket and is cut or damaged need not be parsed again.
        let opening = matches!(text, [b'{' | b'[', ..]).then(|| parser.append(0));
        self.is_whole = match opening {
            Some(parsed) => parsed.is_ok_and(|end| is_ignorable_tail(parser.marked, end)),
            None => parser.document(),
        };
        let chosen = if self.is_whole {
            collect_items(Value::new(text, parser.tokens, 0), &mut self.items)
        } else {
            find_in_prose(parser, opening, &mut self.items, &mut faults)
        };
        self.slots.clear();
        self.slots.resize(m, Slot::default());
        let tape = self.tape.value(text, 0);
        fill(&mut self.slots, &self.items, chosen, tape, &mut faults);
        if lacks_last(&self.slots, &self.items) {
            faults.ended = !faults.cut || closes_list(text);
        }
        faults
    }
}

fn lacks_last(slots: &[Slot], items: &[Item]) -> bool {
    !items.is_empty()
        && slots
            .last()
            .is_some_and(|slot| slot.token_index().is_none())
}

/// Whether a text that was cut off ends with the `}]` of its list.
fn closes_list(text: &[u8]) -> bool {
    text.strip_suffix(b"]")
        .is_some_and(|rest| trim(rest).ends_with(b"}"))
}

fn fill(
    slots: &mut [Slot],
    items: &[Item],
    chosen: Range<usize>,
    tape: Value,
    faults: &mut Faults,
) {
    let differs = |slot: Slot, item: &Item| {
        let indices = slot.token_index().zip(item.slot.token_index());
        indices.is_some_and(|(first, second)| contradicts(tape.at(first), tape.at(second)))
    };
    for item in &items[chosen.clone()] {
        faults.conflict |= item.merged;
        let Some(id) = item.id else { continue };
        match slots.get_mut((id as usize).wrapping_sub(1)) {
            None => faults.stray = true,
            Some(slot) if slot.token_index().is_none() => *slot = item.slot,
            Some(_) => faults.conflict = true,
        }
    }
    // Drafts and samples beside the chosen document fill no slot, but they can cast doubt.
    for item in items[..chosen.start].iter().chain(&items[chosen.end..]) {
        if let Some(slot) = item
            .id
            .and_then(|id| slots.get((id as usize).wrapping_sub(1)))
        {
            faults.conflict = faults.conflict || differs(*slot, item);
        }
    }
}

/// Parses from each bracket that is inside no other, and picks the one with the most items.
/// `opening` is how the one at the very start ended, if it is on the tape already.
#[cold]
fn find_in_prose(
    mut parser: Parser,
    mut opening: Option<End>,
    found: &mut Vec<Item>,
    faults: &mut Faults,
) -> Range<usize> {
    let text = parser.marked.text;
    if opening.is_none() {
        parser.tokens.clear();
    }
    let mut best = 0..0;
    let mut at = 0;
    while let Some(hop) = memchr::memchr2(b'{', b'[', &text[at..]) {
        let start = at + hop;
        let (root, parsed) = match opening.take() {
            Some(parsed) => (0, parsed),
            None => (parser.tokens.len(), parser.append(start)),
        };
        let items = collect_items(Value::new(text, parser.tokens, root), found);
        if items.len() > best.len() || best.is_empty() {
            faults.cut = parsed == Err(Stop::Cut);
            faults.damaged = matches!(parsed, Err(Stop::BadByte(_)));
            best = items.clone();
        }
        if items.is_empty() {
            parser.tokens.truncate(root);
        }
        // What follows a bad byte is passed over: an array in there is not at the top level.
        at = match parsed {
            Ok(end) => end,
            Err(Stop::BadByte(fault)) if !is_ignorable_tail(parser.marked, fault as usize) => {
                let end = balanced_end(text, start, b"{[", b"}]").unwrap_or(text.len());
                // A bracket in a comment can end it early, and no text may be parsed twice.
                end.max(fault as usize)
            }
            Err(_) => break,
        };
    }
    best
}

/// Adds the items of the document `root`, and returns their range in `found`.
fn collect_items(root: Value, found: &mut Vec<Item>) -> Range<usize> {
    let first = found.len();
    let list = match root.kind() {
        Type::Array => Some(root),
        _ => root.get(b"results"),
    };
    let Some(list) = list else {
        return first..first;
    };
    let (mut known, mut row) = (0, None);
    // If the list is an object, its keys come by as well; they have no members.
    for child in list.children() {
        let (token, layout) = (child.index as u32, child.layout());
        if layout != known {
            (known, row) = (layout, row_member(child));
        }
        if let Some((offset, merged)) = row {
            let id = row_id(child.at(TokenIndex(token + offset)));
            let slot = Slot { token, layout };
            found.push(Item { slot, id, merged });
        }
    }
    first..found.len()
}

/// How far into a complete object its last `row` stands, and whether it has several.
#[inline(never)]
fn row_member(object: Value) -> Option<(u32, bool)> {
    let mut rows = object.members().filter(|(key, _)| key.is(b"row"));
    let first = rows.next().filter(|_| !object.span().is_empty())?;
    let repeat = rows.last();
    let (_, row) = repeat.unwrap_or(first);
    Some(((row.index - object.index) as u32, repeat.is_some()))
}

#[inline]
fn row_id(row: Value) -> Option<u32> {
    match (row.kind(), row.raw()) {
        (Type::Integer, [ones]) => Some(u32::from(ones - b'0')),
        (Type::Integer, [tens @ b'1'..=b'9', ones]) => {
            Some(u32::from((tens - b'0') * 10 + (ones - b'0')))
        }
        _ => unusual_row_id(row),
    }
}

#[inline(never)]
fn unusual_row_id(row: Value) -> Option<u32> {
    if matches!(row.kind(), Type::Array | Type::Object) {
        return None;
    }
    row_number(row.content(Surrogates::Keep, &mut Vec::new()))
}

/// Whether two items for one row differ.
#[cold]
fn contradicts(first: Value, second: Value) -> bool {
    let written = |item: Value| {
        let mut out = Vec::new();
        item.write(
            Style {
                without_row: true,
                unescape: true,
                exact: true,
            },
            &mut out,
        );
        out
    };
    written(first) != written(second)
}
