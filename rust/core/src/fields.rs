//! The fields of a numbered line, which go by their names if they have any, and else by position.

use std::borrow::Cow;

use crate::chars::trim;
use crate::entities::escape;
use crate::labels::tokens;

fn cells(line: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    line.split(|&byte| byte == b'|')
}

fn letters(name: &[u8]) -> impl Iterator<Item = u8> {
    let kept = name.iter().filter(|byte| !b" \t_-.*`\"'".contains(byte));
    kept.map(u8::to_ascii_lowercase)
}

/// For a field such as `city: Paris` at `place`, the place of its name, and its value.
fn named<'a>(field: &'a [u8], place: usize, names: &[String]) -> Option<(usize, &'a [u8])> {
    let at = memchr::memchr2(b':', b'=', field)?;
    let (title, value) = (trim(&field[..at]), &field[at + 1..]);
    let spelled: Vec<_> = letters(title).collect();
    let is_its = |&own: &usize| letters(names[own].as_bytes()).eq(spelled.iter().copied());
    let own = [place].into_iter().chain(0..names.len()).find(is_its)?;
    let is_in_bold = title.starts_with(b"**") && !title.ends_with(b"**");
    let plain = value.strip_prefix(b"**").filter(|_| is_in_bold);
    Some((own, plain.unwrap_or(value)))
}

/// Appends the `|`-separated fields of `line` as tags. False if there is not one for each name.
///
/// A field may leave its place only if every field has its name.
///
/// ```
/// let (names, mut out) = (["a".into(), "b".into()], Vec::new());
/// assert!(rowpack_core::fields::line_as_tags(b"b: 2 | a: 1", &names, &mut out));
/// assert_eq!(out, b"<b>2</b><a>1</a>");
/// ```
pub fn line_as_tags(line: &[u8], names: &[String], out: &mut Vec<u8>) -> bool {
    if memchr::memchr_iter(b'|', line).count() + 1 != names.len() {
        return false;
    }
    let mut write = |place: usize, value| {
        let name = names[place].as_bytes();
        out.push(b'<');
        out.extend_from_slice(name);
        out.push(b'>');
        escape(trim(value), out);
        out.extend_from_slice(b"</");
        out.extend_from_slice(name);
        out.push(b'>');
    };
    let fields = || cells(line).enumerate();
    if memchr::memchr2(b':', b'=', line).is_none() {
        fields().for_each(|(place, field)| write(place, field));
        return true;
    }
    let (mut is_taken, mut has_moved, mut are_all_named) = (vec![false; names.len()], false, true);
    let placed = |(place, field)| {
        let found = named(field, place, names);
        let (own, value) = found.unwrap_or((place, field));
        is_taken[own] = true;
        has_moved |= own != place;
        are_all_named &= found.is_some();
        (own, value)
    };
    let values: Vec<_> = fields().map(placed).collect();
    let fits = !is_taken.contains(&false) && (are_all_named || !has_moved);
    for (place, value) in values.into_iter().filter(|_| fits) {
        write(place, value);
    }
    fits
}

/// The names that a table's head gives to the last fields of each line, if one is out of place.
#[derive(Default)]
pub struct Head<'a>(Vec<Option<&'a str>>);

impl<'a> Head<'a> {
    /// Reads the last line with a bar and a name in the `preamble`, which ends at the first row.
    pub fn of(preamble: &[u8], names: &'a [String]) -> Self {
        if !preamble.contains(&b'|') {
            return Head::default();
        }
        let spellings: Vec<_> = names.iter().map(|name| tokens(name)).collect();
        let place_of = |cell: &[u8]| {
            let said = tokens(&String::from_utf8_lossy(cell));
            let mut mentioned = (0..names.len()).filter(|&at| said.contains(&spellings[at]));
            let exact = |name: &String| letters(name.as_bytes()).eq(letters(cell));
            let only = || mentioned.next().filter(|_| mentioned.next().is_none());
            names.iter().position(exact).or_else(only)
        };
        let places = |line: &[u8]| {
            let line = trim(line);
            let last = cells(line.strip_suffix(b"|").unwrap_or(line)).rev();
            let places: Vec<_> = last.take(names.len()).map(place_of).collect();
            places.iter().any(Option::is_some).then_some(places)
        };
        let lines = preamble.rsplit(|&byte| byte == b'\n');
        let mut heads = lines.filter(|line| line.contains(&b'|'));
        let places = heads.find_map(places).unwrap_or_default();
        let mut pairs = places.iter().zip((0..names.len()).rev());
        if pairs.all(|(own, place)| own.is_none_or(|own| own == place)) {
            return Head::default();
        }
        Head(places.iter().map(|&own| Some(&*names[own?])).collect())
    }

    /// `line`, with those names before its fields.
    #[inline]
    pub fn naming<'t>(&self, line: &'t [u8]) -> Cow<'t, [u8]> {
        if self.0.is_empty() {
            return line.into();
        }
        let name = |(from_end, field): (usize, &[u8])| match self.0.get(from_end) {
            Some(Some(name)) => [name.as_bytes(), b":", field].concat(),
            _ => field.to_vec(),
        };
        let mut fields: Vec<_> = cells(line).rev().enumerate().map(name).collect();
        fields.reverse();
        fields.join(&b'|').into()
    }
}
