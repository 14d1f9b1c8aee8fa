//! Finding a pack's items in JSON that is damaged, or is not laid out as a run asks for it.
//!
//! | Shape | Example |
//! |---|---|
//! | Objects with a row key: in an array, under any member, or loose | `{"items": [{"id": 1}]}` |
//! | An object whose keys are numbers | `{"1": "good"}` |
//! | An array with no numbers, by position | `["good", "bad"]` |

use std::collections::{HashMap, HashSet};

use super::lexer::Stop;
use super::mending::mend;
use super::strings::encode;
use super::tape::{Tape, Value};
use super::token::Type;
use crate::chars::{is_blank, skip, trim};
use crate::scalars::{Decimal, integer};

/// A string that lacks its closing quote ends at the next item's first key, this far in at most.
const LOOK_BACK: usize = 64;

/// What counts as an item.
#[derive(Clone, Copy)]
pub struct ItemRule<'a> {
    /// The member that holds an item's number.
    pub row_key: &'a str,
    /// The member to put an answer in, if it is not an object.
    pub value_key: &'a str,
    /// Whether a list with no numbers in it may be read by position.
    pub by_position: bool,
}

impl Default for ItemRule<'_> {
    /// As in a run.
    fn default() -> Self {
        ItemRule {
            row_key: "row",
            value_key: "value",
            by_position: false,
        }
    }
}

/// The items of a reply, written out as one JSON array.
#[derive(Default)]
pub struct Gathered {
    pub json: Vec<u8>,
    /// Each item's number; 0 for one that is no row's. None if it has several.
    pub ids: Vec<Option<u32>>,
    /// The number of each item that could not be read, and where its fault is.
    pub broken: Vec<(u32, usize)>,
    /// The ids are positions.
    pub unnumbered: bool,
    pub cut: bool,
    pub damaged: bool,
}

/// A row's number, or 0 if it is a number but no row's. `None` if it is not a number.
pub fn row_number(row: &[u8]) -> Option<u32> {
    let number = Decimal::read(row)?.nearest();
    Some(if number.fract() == 0.0 {
        number as u32
    } else {
        0
    })
}

impl Gathered {
    pub fn new(text: &[u8], rule: ItemRule, tape: &mut Tape) -> Self {
        let mut found = Gathered::default();
        found.json.push(b'[');
        let (mut document, mut lists) = (Vec::new(), Vec::new());
        let length = trim(text).len();
        // Up to `reread`, the text lies in a document that failed, and only objects are tried.
        let (mut at, mut reread) = (0, 0);
        while let Some(hop) = memchr::memchr2(b'{', b'[', &text[at..]) {
            let start = at + hop;
            at = start + 1;
            if start < reread && text[start] == b'[' {
                continue;
            }
            document.clear();
            let fault = match mend(text, start, &mut document) {
                Ok(end) => {
                    at = end;
                    if let Some(root) = tape.parse(&document)
                        && !found.add_document(root, rule, start >= reread)
                    {
                        let is_whole = length == end - start;
                        lists.push((document.clone(), is_whole));
                    }
                    continue;
                }
                Err(Stop::Cut) => text.len(),
                Err(Stop::BadByte(fault)) => fault as usize,
            };
            let is_json = document.contains(&b':');
            found.cut |= is_json && fault == text.len();
            found.damaged |= is_json && fault < text.len();
            let id = leading_id(&document, rule.row_key);
            found.broken.extend(id.map(|id| (id, fault)));
            if id.is_none() && start >= reread {
                reread = fault;
            } else if fault == text.len() {
                break;
            } else {
                let near = fault.saturating_sub(LOOK_BACK).max(at);
                let is_next_item = |&hop: &usize| {
                    let first = skip(text, near + hop + 1, is_blank);
                    first + 1 == fault && matches!(text[first], b'"' | b'\'')
                };
                let next = memchr::memrchr(b'{', &text[near.min(fault)..fault]);
                at = next
                    .filter(is_next_item)
                    .map_or(fault.max(at), |hop| near + hop);
            }
        }
        if let ([(list, is_whole)], true) = (&lists[..], rule.by_position)
            && found.ids.is_empty()
            && !(found.cut || found.damaged)
            && let Some(root) = tape.parse(list)
        {
            found.add_by_position(root, rule, *is_whole);
        }
        found.json.push(b']');
        found
    }

    /// False if it has no numbered item.
    fn add_document(&mut self, root: Value, rule: ItemRule, is_top_level: bool) -> bool {
        let before = self.ids.len();
        if self.add_item(root, rule) || !is_top_level {
            return true;
        }
        let lists = std::iter::once(root).chain(root.members().map(|(_, member)| member));
        for list in lists {
            let before = self.ids.len();
            for child in list.children() {
                self.add_item(child, rule);
            }
            let number = |key: Value| integer(key.raw()).and_then(|id| u32::try_from(id).ok());
            if self.ids.len() == before && list.members().all(|(key, _)| number(key).is_some()) {
                for (key, answer) in list.members() {
                    self.add(number(key), answer, rule);
                }
            }
            if self.ids.len() > before && list.index == root.index {
                break;
            }
        }
        self.ids.len() > before
    }

    fn add_item(&mut self, object: Value, rule: ItemRule) -> bool {
        let key = rule.row_key.as_bytes();
        let mut rows = object.members().filter(|(name, _)| name.is(key));
        let Some(id) = rows.next().and_then(|(_, row)| row_number(row.raw())) else {
            return false;
        };
        self.add(rows.next().is_none().then_some(id), object, rule);
        true
    }

    fn add_by_position(&mut self, root: Value, rule: ItemRule, is_whole: bool) {
        let list = match root.members().collect::<Vec<_>>()[..] {
            [(_, only)] => only,
            _ => root,
        };
        // In prose, `[1]` is a footnote.
        let is_answer = |each: Value| is_whole || each.kind() != Type::Integer;
        if list.kind() == Type::Array && list.children().all(is_answer) && !has_own_numbers(list) {
            self.unnumbered = true;
            for (id, answer) in (1..).zip(list.children()) {
                self.add(Some(id), answer, rule);
            }
        }
    }

    fn add(&mut self, id: Option<u32>, answer: Value, rule: ItemRule) {
        self.json.extend((!self.ids.is_empty()).then_some(b','));
        self.ids.push(id);
        if answer.members().next().is_some() {
            return self.json.extend_from_slice(answer.raw());
        }
        self.json.extend_from_slice(b"{\"");
        encode(rule.value_key.as_bytes(), &mut self.json);
        self.json.extend_from_slice(b"\":");
        match answer.kind() {
            Type::Object => self.json.extend_from_slice(b"null"),
            _ => answer.write(Default::default(), &mut self.json),
        }
        self.json.push(b'}');
    }
}

/// Whether a list's objects seem to be numbered under another key, so that position may mislead.
fn has_own_numbers(list: Value) -> bool {
    let most = list.children().count() as i64 + 1;
    let mut numbers: HashMap<_, HashSet<_>> = HashMap::new();
    for (key, member) in list.children().flat_map(Value::members) {
        if let Some(number) = integer(member.raw()).filter(|n| (0..=most).contains(n)) {
            numbers.entry(key.raw()).or_default().insert(number);
        }
    }
    numbers.values().any(|seen| seen.len() as i64 + 1 == most)
}

/// The number of the item that a text was cut off in.
pub fn last_item_id(text: &[u8]) -> Option<u32> {
    let mut item = Vec::new();
    mend(text, memchr::memrchr(b'{', text)?, &mut item).err()?;
    leading_id(&item, "row")
}

/// The number of an item that starts with its row key, from the part of it that was mended.
fn leading_id(item: &[u8], row_key: &str) -> Option<u32> {
    let rest = item
        .strip_prefix(b"{\"")?
        .strip_prefix(row_key.as_bytes())?;
    let rest = rest.strip_prefix(b"\":")?;
    let number = &rest[..memchr::memchr(b',', rest)?];
    row_number(
        number
            .strip_prefix(b"\"")
            .and_then(|n| n.strip_suffix(b"\""))
            .unwrap_or(number),
    )
}
