//! One column of one batch, from an array to a compressed page.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, BooleanArray};
use arrow_schema::DataType;
use bytes::Bytes;
use parquet::basic::{Encoding, Type};
use parquet::column::page::{self, CompressedPage, PageWriter};
use parquet::errors::{ParquetError, Result};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use rowpack_columns::Texts;

use super::bounds::Bounds;
use super::dictionary::{Dictionary, Entry, Followed, Number};
use super::levels::{self, Leaf};

/// A compressor, with its buffer.
///
/// This is the largest single cost of reparsing. Looking only for longer matches was no faster,
/// and searching four stretches at once with no branch gained 15% for files 10% larger.
#[derive(Default)]
pub struct Snappy(Option<snap::raw::Encoder>, Vec<u8>);

impl Snappy {
    fn compress(&mut self, page: &[u8]) -> Result<Bytes> {
        let (encoder, out) = (
            self.0.get_or_insert_with(snap::raw::Encoder::new),
            &mut self.1,
        );
        out.resize(snap::raw::max_compress_len(page.len()).max(out.len()), 0);
        let length = encoder.compress(page, out)?;
        Ok(Bytes::copy_from_slice(&out[..length]))
    }
}

pub fn physical_type(kind: &DataType) -> Type {
    match kind {
        DataType::Boolean => Type::BOOLEAN,
        DataType::Int32 => Type::INT32,
        DataType::Int64 => Type::INT64,
        DataType::Float64 => Type::DOUBLE,
        _ => Type::BYTE_ARRAY,
    }
}

/// A page whose values may yet have to be numbered.
pub struct DraftPage {
    physical: Type,
    /// The levels, and then the values if they are plain.
    bytes: Vec<u8>,
    count: usize,
    present: usize,
    runs: Option<Vec<u32>>,
    bounds: Bounds,
    /// The page's own dictionary, and each value's index in it.
    coded: Option<(Dictionary, Vec<u32>)>,
    /// Those indices in the row group's dictionary, and how many bits one takes.
    shared: Option<(Vec<u32>, u32)>,
}

impl DraftPage {
    pub fn new(leaf: Leaf) -> Result<Self> {
        let array = &leaf.values;
        let present = array.len() - array.logical_null_count();
        let total = |runs: &Vec<u32>| runs.iter().sum::<u32>() as usize;
        let mut page = DraftPage {
            physical: physical_type(array.data_type()),
            bytes: leaf.levels,
            count: leaf.count,
            present: leaf.runs.as_ref().map_or(present, total),
            runs: leaf.runs,
            bounds: Bounds::Empty,
            coded: None,
            shared: None,
        };
        match array.data_type() {
            DataType::Boolean => page.add_flags(array.as_boolean()),
            _ if present == 0 => page.add(std::iter::empty::<&[u8]>(), 0),
            DataType::Int32 => page.add_numbers::<Int32Type, 4>(array, |n| n as u64),
            DataType::Int64 => page.add_numbers::<Int64Type, 8>(array, |n| n as u64),
            DataType::Float64 => page.add_numbers::<Float64Type, 8>(array, f64::to_bits),
            DataType::Utf8 if present == array.len() => {
                let texts = array.as_string::<i32>();
                let (bytes, ends) = (texts.value_data(), texts.value_offsets());
                let text = |ends: &[i32]| {
                    Followed(&bytes[ends[0] as usize..], (ends[1] - ends[0]) as usize)
                };
                let size = (ends[present] - ends[0]) as usize;
                page.bytes.reserve(size + 4 * present + 64);
                page.add(ends.windows(2).map(text), present);
            }
            _ => {
                let texts = Texts::new(array);
                let texts = texts.map_err(|cause| ParquetError::General(cause.to_string()))?;
                page.add((0..array.len()).filter_map(|row| texts.get(row)), present);
            }
        }
        Ok(page)
    }

    fn add_flags(&mut self, flags: &BooleanArray) {
        if self.present > 0 {
            let (all, any) = (flags.false_count() == 0, flags.true_count() > 0);
            self.bounds = Bounds::Integers(all.into(), any.into());
        }
        if flags.null_count() == 0 && self.runs.is_none() {
            let bits = flags.values().sliced();
            self.bytes.extend(&bits[..flags.len().div_ceil(8)]);
        } else {
            let mut bits = Vec::new();
            let values = flags.iter().flatten().map(u32::from);
            for_each_row(values, &self.runs, |bit| bits.push(bit));
            levels::pack_bits(&bits, 1, &mut self.bytes);
        }
    }

    fn add_numbers<T: ArrowPrimitiveType, const BYTES: usize>(
        &mut self,
        array: &ArrayRef,
        bits: impl Fn(T::Native) -> u64 + Copy,
    ) {
        let numbers = array.as_primitive::<T>();
        let entry = move |&number: &T::Native| Number::<BYTES>(bits(number));
        if numbers.null_count() == 0 {
            return self.add(numbers.values().iter().map(entry), numbers.len());
        }
        let present: Vec<_> = numbers.iter().flatten().collect();
        self.add(present.iter().map(entry), present.len());
    }

    fn add<T: Entry>(&mut self, values: impl Iterator<Item = T> + Clone, count: usize) {
        let mut indices = vec![0; count];
        let dictionary = match self.present >= 2 * count && self.runs.is_some() {
            true => Some(Dictionary::of_runs(values.clone(), &mut indices)),
            false => Dictionary::of(values.clone(), &mut indices),
        };
        if let Some(dictionary) = dictionary {
            self.bounds = Bounds::of(self.physical, &dictionary.plain);
            self.coded = Some((dictionary, indices));
        } else {
            let start = self.bytes.len();
            for_each_row(values, &self.runs, |value| value.append(&mut self.bytes));
            self.bounds = Bounds::of(self.physical, &self.bytes[start..]);
        }
    }

    /// Joins a row group, whose dictionary is `shared`. Returns about how many bytes it will take.
    pub fn join(&mut self, shared: &mut Dictionary) -> usize {
        let Some((own, _)) = &self.coded else {
            shared.is_closed = true;
            return self.bytes.len();
        };
        let numbers = shared.merge(own);
        let width = shared.count().max(2).next_power_of_two().ilog2();
        self.shared = numbers.map(|numbers| (numbers, width));
        match self.shared {
            Some(_) => self.present,
            None => self.present * own.plain.len() / own.count().max(1),
        }
    }

    pub fn compress(mut self, snappy: &mut Snappy) -> Result<Page> {
        let (out, mut encoding) = (&mut self.bytes, Encoding::PLAIN);
        match (self.coded, self.shared) {
            (Some((_, mut indices)), Some((numbers, width))) => {
                encoding = Encoding::RLE_DICTIONARY;
                out.push(width as u8);
                for index in &mut indices {
                    *index = numbers[*index as usize];
                }
                match &self.runs {
                    None => levels::encode(&indices, width, out),
                    Some(runs) => indices.iter().zip(runs).for_each(|(&index, &length)| {
                        levels::push_run(index, length as usize, width, out);
                    }),
                }
            }
            (Some((own, indices)), None) => {
                let values = indices.iter().map(|&index| own.entry(index));
                for_each_row(values, &self.runs, |value| out.extend_from_slice(value));
            }
            (None, _) => {}
        }
        let page = page::Page::DataPage {
            buf: snappy.compress(out)?,
            num_values: self.count as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        Ok(Page {
            physical: self.physical,
            values: self.count,
            nulls: self.count - self.present,
            bounds: self.bounds,
            ..Page::new(page, out.len())?
        })
    }
}

#[inline(always)]
fn for_each_row<T: Copy>(
    values: impl Iterator<Item = T>,
    runs: &Option<Vec<u32>>,
    mut take: impl FnMut(T),
) {
    match runs {
        None => values.for_each(take),
        Some(runs) => values
            .zip(runs)
            .for_each(|(value, &length)| (0..length).for_each(|_| take(value))),
    }
}

/// A page as the file holds it, with what the footer must say of it.
pub struct Page {
    pub bytes: Vec<u8>,
    pub unpacked: usize,
    pub physical: Type,
    pub values: usize,
    pub nulls: usize,
    pub bounds: Bounds,
}

impl Page {
    pub fn of_dictionary(dictionary: &Dictionary, snappy: &mut Snappy) -> Result<Self> {
        let page = page::Page::DictionaryPage {
            buf: snappy.compress(&dictionary.plain)?,
            num_values: dictionary.count() as u32,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        };
        Page::new(page, dictionary.plain.len())
    }

    fn new(page: page::Page, unpacked: usize) -> Result<Self> {
        let mut sink = TrackedWrite::new(Vec::with_capacity(page.buffer().len() + 64));
        let page = CompressedPage::new(page, unpacked);
        let written = SerializedPageWriter::new(&mut sink).write_page(page)?;
        Ok(Page {
            bytes: sink.into_inner()?,
            unpacked: written.uncompressed_size,
            physical: Type::BYTE_ARRAY,
            values: 0,
            nulls: 0,
            bounds: Bounds::Empty,
        })
    }
}
