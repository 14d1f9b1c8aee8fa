//! The least and the greatest of a column's values, by which a reader can skip a row group.

use parquet::basic::Type;
use parquet::data_type::ByteArray;
use parquet::file::statistics::{Statistics, ValueStatistics};

/// A longer text is shortened to a bound that is not exact.
const LONGEST_TEXT: usize = 64;

pub enum Bounds {
    Empty,
    Integers(i64, i64),
    Floats(f64, f64),
    Texts(Vec<u8>, Vec<u8>),
    /// NaN has no place in the order.
    Unknown,
}

impl Bounds {
    /// Of values in the plain encoding, other than booleans.
    pub fn of(physical: Type, plain: &[u8]) -> Self {
        let (fours, eights) = (plain.as_chunks().0.iter(), plain.as_chunks().0.iter());
        match physical {
            _ if plain.is_empty() => Bounds::Empty,
            Type::INT32 => Self::of_integers(fours.map(|&bytes| i32::from_le_bytes(bytes).into())),
            Type::INT64 => Self::of_integers(eights.map(|&bytes| i64::from_le_bytes(bytes))),
            Type::DOUBLE => eights
                .map(|&bytes| match f64::from_le_bytes(bytes) {
                    number if number.is_nan() => Bounds::Unknown,
                    number => Bounds::Floats(number, number),
                })
                .fold(Bounds::Empty, Bounds::join),
            _ => Self::of_texts(plain),
        }
    }

    fn of_integers(numbers: impl Iterator<Item = i64>) -> Self {
        let widen = |(least, most): (i64, i64), each| (least.min(each), most.max(each));
        let (least, most) = numbers.fold((i64::MAX, i64::MIN), widen);
        Bounds::Integers(least, most)
    }

    fn of_texts(mut plain: &[u8]) -> Self {
        // The first eight bytes, as a number, settle nearly every comparison.
        let (mut least, mut most) = (None::<(u64, &[u8])>, (0, &[][..]));
        while let Some((length, rest)) = plain.split_first_chunk() {
            let text;
            (text, plain) = rest.split_at(u32::from_le_bytes(*length) as usize);
            let start = text.first_chunk().copied().unwrap_or_else(|| {
                std::array::from_fn(|at| text.get(at).copied().unwrap_or_default())
            });
            let key = (u64::from_be_bytes(start), text);
            if least.is_none_or(|least| key.0 <= least.0 && key < least) {
                least = Some(key);
            }
            if key.0 >= most.0 && key > most {
                most = key;
            }
        }
        let kept = |text: &[u8]| text[..text.len().min(2 * LONGEST_TEXT)].to_vec();
        Bounds::Texts(kept(least.unwrap_or_default().1), kept(most.1))
    }

    pub fn join(self, other: Self) -> Self {
        use Bounds::{Empty, Floats, Integers, Texts, Unknown};
        match (self, other) {
            (Empty, only) | (only, Empty) => only,
            (Integers(a, b), Integers(c, d)) => Integers(a.min(c), b.max(d)),
            (Floats(a, b), Floats(c, d)) => Floats(a.min(c), b.max(d)),
            (Texts(a, b), Texts(c, d)) => Texts(a.min(c), b.max(d)),
            _ => Unknown,
        }
    }

    pub fn statistics(self, physical: Type, nulls: u64) -> Statistics {
        fn new<T>(ends: Option<(T, T)>, nulls: u64) -> ValueStatistics<T> {
            let (least, most) = ends.unzip();
            ValueStatistics::new(least, most, None, Some(nulls), false)
        }
        let (mut integers, mut floats, mut texts) = (None, None, None);
        let mut exact = (true, true);
        match self {
            Bounds::Integers(least, most) => integers = Some((least, most)),
            // The format has a zero stand for both of its signs.
            Bounds::Floats(least, most) => floats = Some((-(0.0 - least), most + 0.0)),
            Bounds::Texts(least, most) => {
                exact = (least.len() <= LONGEST_TEXT, most.len() <= LONGEST_TEXT);
                let most = if exact.1 { Some(most) } else { above(&most) };
                let least = ByteArray::from(shortened(&least));
                texts = most.map(|most| (least, ByteArray::from(most)));
            }
            Bounds::Empty | Bounds::Unknown => {}
        }
        match physical {
            Type::BOOLEAN => new(integers.map(|(a, b)| (a > 0, b > 0)), nulls).into(),
            Type::INT32 => new(integers.map(|(a, b)| (a as i32, b as i32)), nulls).into(),
            Type::INT64 => new(integers, nulls).into(),
            Type::DOUBLE => new(floats, nulls).with_nan_count(floats.map(|_| 0)).into(),
            _ if texts.is_none() => new(texts, nulls).into(),
            _ => new(texts, nulls)
                .with_min_is_exact(exact.0)
                .with_max_is_exact(exact.1)
                .into(),
        }
    }
}

fn shortened(text: &[u8]) -> &str {
    let start = &text[..text.len().min(LONGEST_TEXT)];
    start.utf8_chunks().next().map_or("", |chunk| chunk.valid())
}

/// A short text that sorts after all that start as `text` does.
fn above(text: &[u8]) -> Option<Vec<u8>> {
    let start = shortened(text);
    start.char_indices().rev().find_map(|(at, last)| {
        let next = char::from_u32(last as u32 + 1)?;
        Some(format!("{}{next}", &start[..at]).into_bytes())
    })
}
