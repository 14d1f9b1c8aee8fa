//! The distinct values of a page or of a row group.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

const MOST_BYTES: usize = 2 << 20;

/// A page's dictionary may have this many entries, whatever its number of values.
const FREE_ENTRIES: usize = 32;

/// A value that a dictionary can hold.
pub trait Entry: Copy {
    /// May miss an equal value, but is quick.
    fn repeats(self, other: Self) -> bool;
    /// Appends it in the plain encoding.
    fn append(self, out: &mut Vec<u8>);
    /// A key that only this value has, if it is short. That is quicker to hash and to compare.
    fn short_key(self) -> Option<ShortKey>;
}

/// Up to 16 bytes, and one more than their number.
type ShortKey = (u64, u64, u32);

impl Entry for &[u8] {
    #[inline(always)]
    fn repeats(self, other: Self) -> bool {
        std::ptr::eq(self, other)
    }

    #[inline(always)]
    fn append(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&(self.len() as u32).to_le_bytes());
        out.extend_from_slice(self);
    }

    #[inline(always)]
    fn short_key(self) -> Option<ShortKey> {
        let Some(last) = self.len().checked_sub(4) else {
            let bytes = self.iter().fold(0, |all, &byte| all << 8 | u64::from(byte));
            return Some((bytes, 0, self.len() as u32 + 1));
        };
        // Four words that overlap cover any length from 4 to 16, with no branch on it.
        let word = |at: usize| {
            let bytes = self.get(at..).filter(|_| last <= 12)?.first_chunk()?;
            Some(u64::from(u32::from_le_bytes(*bytes)))
        };
        let (low, high) = (
            word(0)? << 32 | word(last.min(4))?,
            word(last.min(8))? << 32 | word(last)?,
        );
        Some((low, high, self.len() as u32 + 1))
    }
}

/// A text of some length, with all the bytes that follow it in its array.
#[derive(Clone, Copy)]
pub struct Followed<'a>(pub &'a [u8], pub usize);

impl Entry for Followed<'_> {
    #[inline(always)]
    fn repeats(self, _: Self) -> bool {
        false
    }

    #[inline(always)]
    fn append(self, out: &mut Vec<u8>) {
        // Copying a fixed window and dropping the excess avoids `memcpy`'s branches on length.
        let Some(window) = self.0.first_chunk::<64>().filter(|_| self.1 <= 64) else {
            return (&self.0[..self.1]).append(out);
        };
        let end = out.len() + 4 + self.1;
        out.extend_from_slice(&(self.1 as u32).to_le_bytes());
        out.extend_from_slice(window);
        out.truncate(end);
    }

    #[inline(always)]
    fn short_key(self) -> Option<ShortKey> {
        (&self.0[..self.1]).short_key()
    }
}

/// A number's bits, and how many bytes of them it has.
#[derive(Clone, Copy)]
pub struct Number<const BYTES: usize>(pub u64);

impl<const BYTES: usize> Entry for Number<BYTES> {
    #[inline(always)]
    fn repeats(self, other: Self) -> bool {
        self.0 == other.0
    }

    #[inline(always)]
    fn append(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.0.to_le_bytes()[..BYTES]);
    }

    #[inline(always)]
    fn short_key(self) -> Option<ShortKey> {
        Some((self.0, 0, 9))
    }
}

#[derive(Default)]
pub struct Dictionary {
    /// The entries in order, as a page holds them.
    pub plain: Vec<u8>,
    ends: Vec<usize>,
    /// Each entry's hash and index.
    table: HashTable<(u64, u32)>,
    hasher: DefaultHashBuilder,
    /// For a row group's: some page refers to it.
    pub is_used: bool,
    /// Some readers expect that after one plain page, all are plain.
    pub is_closed: bool,
}

impl Dictionary {
    pub fn count(&self) -> usize {
        self.ends.len()
    }

    pub fn entry(&self, index: u32) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |at| self.ends[at as usize]);
        &self.plain[start..self.ends[index as usize]]
    }

    /// The index of the entry that `write` appends, which is kept if it is new.
    #[inline(never)]
    fn index(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> u32 {
        let start = self.plain.len();
        write(&mut self.plain);
        let (new, next) = (&self.plain[start..], self.count() as u32);
        let hash = self.hasher.hash_one(new);
        let is_same = |&(other, index): &(u64, u32)| other == hash && self.entry(index) == new;
        if let Some(&(_, index)) = self.table.find(hash, is_same) {
            self.plain.truncate(start);
            return index;
        }
        self.table.insert_unique(hash, (hash, next), |each| each.0);
        self.ends.push(self.plain.len());
        next
    }

    /// Puts the index of each value in `indices`, unless they are too seldom the same.
    #[inline(always)]
    pub fn of<T: Entry>(values: impl Iterator<Item = T>, indices: &mut [u32]) -> Option<Self> {
        let (mut dictionary, mut above) = (Self::default(), None::<(T, u32)>);
        dictionary
            .table
            .reserve(indices.len().min(400), |each| each.0);
        let rows = indices.len();
        // Labels and row numbers come again and again, and are found here first.
        let mut recent = [((0, 0, 0), 0); 256];
        for (seen, (value, slot)) in values.zip(indices.iter_mut()).enumerate() {
            *slot = match above {
                Some((above, index)) if value.repeats(above) => index,
                _ => {
                    let key = value.short_key();
                    let (low, high, _) = key.unwrap_or_default();
                    let hash = (low ^ high.rotate_left(17)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
                    let known = &mut recent[(hash >> 56) as usize];
                    if key != Some(known.0) {
                        let index = dictionary.index(|out| value.append(out));
                        let most = (seen * 7 / 8).min(rows / 2);
                        if dictionary.count() > FREE_ENTRIES + most {
                            return None;
                        }
                        *known = (key.unwrap_or_default(), index);
                    }
                    known.1
                }
            };
            above = Some((value, *slot));
        }
        Some(dictionary)
    }

    /// As `of`, for values that each stand for a run of rows. Most are ids, so only a value that
    /// repeats the one before is noticed. A row group's dictionary finds the others.
    pub fn of_runs<T: Entry>(values: impl Iterator<Item = T>, indices: &mut [u32]) -> Self {
        let mut dictionary = Self::default();
        for (value, slot) in values.zip(indices) {
            let (start, count) = (dictionary.plain.len(), dictionary.count() as u32);
            value.append(&mut dictionary.plain);
            if count > 0 && dictionary.entry(count - 1) == &dictionary.plain[start..] {
                dictionary.plain.truncate(start);
            } else {
                dictionary.ends.push(dictionary.plain.len());
            }
            *slot = dictionary.count() as u32 - 1;
        }
        dictionary
    }

    /// Adds a page's entries to a row group's, if there is room, and returns their new indices.
    pub fn merge(&mut self, page: &Dictionary) -> Option<Vec<u32>> {
        self.is_closed |= self.plain.len() + page.plain.len() > MOST_BYTES;
        self.is_used |= !self.is_closed;
        let is_open = !self.is_closed;
        let add = |index| self.index(|out| out.extend_from_slice(page.entry(index)));
        is_open.then(|| (0..page.count() as u32).map(add).collect())
    }
}
