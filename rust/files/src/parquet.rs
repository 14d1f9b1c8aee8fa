//! Writing flat columns as Snappy Parquet.
//!
//! The `parquet` crate lays out the file. The pages are encoded here, since general writers look up
//! every value in a dictionary, and most of a reparsed table repeats the value above it.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, RecordBatch};
use arrow_schema::DataType;
use bytes::Bytes;
use hashbrown::HashMap;
use parquet::basic::{Compression, ConvertedType, Encoding, LogicalType, Repetition, Type};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::types::{self, ColumnDescPtr, SchemaDescriptor};
use rowpack_columns::Texts;

const GROUP_ROWS: usize = 500_000;
const GROUP_BYTES: usize = 32 << 20;
const DICTIONARY_BYTES: usize = 2 << 20;

/// A dictionary may have this many entries, and beyond that one for every second value.
const FREE_ENTRIES: usize = 2000;

/// Turns batches into the bytes of one file.
pub struct ParquetWriter {
    file: SerializedFileWriter<Vec<u8>>,
    columns: Vec<ColumnChunk>,
    scratch: Scratch,
    rows: usize,
}

impl ParquetWriter {
    /// Each column is text, a boolean, a 32-bit or 64-bit integer, or a double. `arrow_schema` is
    /// stored for Arrow's readers.
    pub fn new(columns: &[(String, DataType)], arrow_schema: String) -> Result<Self> {
        let fields = columns.iter().map(|(name, kind)| {
            let physical = physical_type(kind);
            let mut field = types::Type::primitive_type_builder(name, physical)
                .with_repetition(Repetition::OPTIONAL);
            if physical == Type::BYTE_ARRAY {
                field = field
                    .with_converted_type(ConvertedType::UTF8)
                    .with_logical_type(Some(LogicalType::String));
            }
            field.build().map(Arc::new)
        });
        let schema =
            types::Type::group_type_builder("schema").with_fields(fields.collect::<Result<_>>()?);
        let schema = Arc::new(schema.build()?);
        let stored = vec![KeyValue::new("ARROW:schema".into(), arrow_schema)];
        let properties = WriterProperties::builder().set_key_value_metadata(Some(stored));
        let descriptor = SchemaDescriptor::new(schema.clone());
        Ok(ParquetWriter {
            file: SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties.build()))?,
            columns: descriptor
                .columns()
                .iter()
                .cloned()
                .map(ColumnChunk::new)
                .collect(),
            scratch: Scratch::default(),
            rows: 0,
        })
    }

    /// Adds a page to each column. Returns the file's next bytes, if a row group is now full.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let given = batch
            .columns()
            .iter()
            .map(|array| physical_type(array.data_type()));
        if !given.eq(self
            .columns
            .iter()
            .map(|column| column.descriptor.physical_type()))
        {
            return Err(ParquetError::General(
                "the columns are not those declared".into(),
            ));
        }
        if batch.num_rows() > 0 {
            for (column, array) in self.columns.iter_mut().zip(batch.columns()) {
                column.add_page(array, &mut self.scratch)?;
            }
            self.rows += batch.num_rows();
        }
        let bytes: usize = self.columns.iter().map(|column| column.bytes).sum();
        if self.rows >= GROUP_ROWS || bytes >= GROUP_BYTES {
            self.end_group()?;
        }
        Ok(std::mem::take(self.file.inner_mut()))
    }

    /// The rest of the file.
    pub fn finish(&mut self) -> Result<Vec<u8>> {
        if self.rows > 0 {
            self.end_group()?;
        }
        self.file.finish()?;
        Ok(std::mem::take(self.file.inner_mut()))
    }

    fn end_group(&mut self) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for column in &mut self.columns {
            let full = std::mem::replace(column, ColumnChunk::new(column.descriptor.clone()));
            let (bytes, about) = full.close(self.rows, &mut self.scratch)?;
            group.append_column(&bytes, about)?;
        }
        self.rows = 0;
        group.close().map(drop)
    }
}

fn physical_type(kind: &DataType) -> Type {
    match kind {
        DataType::Boolean => Type::BOOLEAN,
        DataType::Int32 => Type::INT32,
        DataType::Int64 => Type::INT64,
        DataType::Float64 => Type::DOUBLE,
        _ => Type::BYTE_ARRAY,
    }
}

/// Buffers that every page uses in turn.
#[derive(Default)]
struct Scratch {
    page: Vec<u8>,
    indices: Vec<u32>,
    compressed: Vec<u8>,
    snappy: Option<snap::raw::Encoder>,
}

impl Scratch {
    fn compress(&mut self) -> Result<Bytes> {
        let room = snap::raw::max_compress_len(self.page.len());
        self.compressed.resize(room.max(self.compressed.len()), 0);
        let snappy = self.snappy.get_or_insert_with(snap::raw::Encoder::new);
        let length = snappy
            .compress(&self.page, &mut self.compressed)
            .map_err(general)?;
        Ok(Bytes::copy_from_slice(&self.compressed[..length]))
    }
}

fn general(cause: impl ToString) -> ParquetError {
    ParquetError::General(cause.to_string())
}

/// A value that a dictionary can hold.
trait Entry: Copy {
    /// May miss an equal value, but is quick.
    fn repeats(self, other: Self) -> bool;
    fn append(self, out: &mut Vec<u8>);
    /// A key that only this value has, if it is short. That is quicker to hash and to compare.
    fn short_key(self) -> Option<ShortKey>;
    /// Its index, which is `next` if it is new.
    fn index(self, dictionary: &mut Dictionary, next: u32) -> u32;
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
        // Four words that overlap cover any length from 4 to 16, with no branch on it.
        let last = self.len().checked_sub(4).filter(|&last| last <= 12)?;
        let word = |at: usize| {
            Some(u64::from(u32::from_le_bytes(
                *self.get(at..)?.first_chunk()?,
            )))
        };
        let (low, high) = (
            word(0)? << 32 | word(last.min(4))?,
            word(last.min(8))? << 32 | word(last)?,
        );
        Some((low, high, self.len() as u32 + 1))
    }

    #[inline(never)]
    fn index(self, dictionary: &mut Dictionary, next: u32) -> u32 {
        *dictionary.texts.entry_ref(self).or_insert(next)
    }
}

/// A number's bits, and how many bytes of them it has.
#[derive(Clone, Copy)]
struct Number<const BYTES: usize>(u64);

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

    #[inline(never)]
    fn index(self, dictionary: &mut Dictionary, next: u32) -> u32 {
        *dictionary.numbers.entry(self.0).or_insert(next)
    }
}

#[derive(Default)]
struct Dictionary {
    texts: HashMap<Vec<u8>, u32>,
    numbers: HashMap<u64, u32>,
    /// The entries in order, as a page holds them.
    page: Vec<u8>,
    entries: u32,
    values_seen: usize,
    is_full: bool,
}

impl Dictionary {
    /// Puts the index of each value in `indices`, unless a dictionary no longer pays.
    #[inline(always)]
    fn look_up<T: Entry>(&mut self, values: impl Iterator<Item = T>, indices: &mut [u32]) -> bool {
        let (before, mut above) = ((self.page.len(), self.entries), None::<(T, u32)>);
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
                        let Some(index) = self.index_of(value, seen) else {
                            self.page.truncate(before.0);
                            (self.entries, self.is_full) = (before.1, true);
                            return false;
                        };
                        *known = (key.unwrap_or_default(), index);
                    }
                    known.1
                }
            };
            above = Some((value, *slot));
        }
        self.values_seen += indices.len();
        true
    }

    /// Adds a value if it is new, unless there are too many.
    fn index_of(&mut self, value: impl Entry, seen_in_page: usize) -> Option<u32> {
        let index = value.index(self, self.entries);
        if index == self.entries {
            value.append(&mut self.page);
            self.entries += 1;
        }
        let most = FREE_ENTRIES + (self.values_seen + seen_in_page) / 2;
        (self.entries as usize <= most && self.page.len() <= DICTIONARY_BYTES).then_some(index)
    }
}

/// One column's pages in the current row group.
struct ColumnChunk {
    descriptor: ColumnDescPtr,
    dictionary: Dictionary,
    pages: Vec<CompressedPage>,
    /// The size of the pages before compression.
    bytes: usize,
}

impl ColumnChunk {
    fn new(descriptor: ColumnDescPtr) -> Self {
        ColumnChunk {
            descriptor,
            dictionary: Dictionary::default(),
            pages: Vec::new(),
            bytes: 0,
        }
    }

    fn add_page(&mut self, array: &ArrayRef, scratch: &mut Scratch) -> Result<()> {
        let present = start_page(array, scratch);
        scratch.indices.resize(present, 0);
        let encoding = match array.data_type() {
            _ if present == 0 && array.data_type() != &DataType::Boolean => {
                self.add_values(std::iter::empty::<&[u8]>(), scratch)
            }
            DataType::Boolean if array.null_count() == 0 => {
                let bits = array.as_boolean().values().sliced();
                scratch
                    .page
                    .extend_from_slice(&bits[..array.len().div_ceil(8)]);
                Encoding::PLAIN
            }
            DataType::Boolean => {
                scratch.indices.clear();
                scratch
                    .indices
                    .extend(array.as_boolean().iter().flatten().map(u32::from));
                pack_bits(&scratch.indices, 1, &mut scratch.page);
                Encoding::PLAIN
            }
            DataType::Int32 => self.add_numbers::<Int32Type, 4>(array, |n| n as u64, scratch),
            DataType::Int64 => self.add_numbers::<Int64Type, 8>(array, |n| n as u64, scratch),
            DataType::Float64 => self.add_numbers::<Float64Type, 8>(array, f64::to_bits, scratch),
            DataType::Utf8 if array.null_count() == 0 => {
                let texts = array.as_string::<i32>();
                let (bytes, ends) = (texts.value_data(), texts.value_offsets().windows(2));
                self.add_values(
                    ends.map(|ends| &bytes[ends[0] as usize..ends[1] as usize]),
                    scratch,
                )
            }
            DataType::Dictionary(key, text)
                if (&**key, &**text) == (&DataType::Int32, &DataType::Utf8)
                    && present == array.len() =>
            {
                let coded = array.as_dictionary::<Int32Type>();
                let texts = coded.values().as_string::<i32>();
                let keys = coded.keys().values().iter();
                self.add_values(
                    keys.map(|&key| texts.value(key as usize).as_bytes()),
                    scratch,
                )
            }
            _ => {
                let texts = Texts::new(array).map_err(general)?;
                self.add_values((0..array.len()).filter_map(|row| texts.get(row)), scratch)
            }
        };
        let page = Page::DataPage {
            buf: scratch.compress()?,
            num_values: array.len() as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        self.bytes += scratch.page.len();
        self.pages
            .push(CompressedPage::new(page, scratch.page.len()));
        Ok(())
    }

    fn add_numbers<T: ArrowPrimitiveType, const BYTES: usize>(
        &mut self,
        array: &ArrayRef,
        bits: impl Fn(T::Native) -> u64,
        scratch: &mut Scratch,
    ) -> Encoding {
        let numbers = array.as_primitive::<T>();
        if numbers.null_count() == 0 {
            return self.add_values(
                numbers
                    .values()
                    .iter()
                    .map(|&number| Number::<BYTES>(bits(number))),
                scratch,
            );
        }
        let present = numbers
            .values()
            .iter()
            .enumerate()
            .filter(|(row, _)| numbers.is_valid(*row));
        self.add_values(
            present.map(|(_, &number)| Number::<BYTES>(bits(number))),
            scratch,
        )
    }

    fn add_values<T: Entry>(
        &mut self,
        values: impl Iterator<Item = T> + Clone,
        scratch: &mut Scratch,
    ) -> Encoding {
        if self.dictionary.is_full
            || !self
                .dictionary
                .look_up(values.clone(), &mut scratch.indices)
        {
            values.for_each(|value| value.append(&mut scratch.page));
            return Encoding::PLAIN;
        }
        let width = self.dictionary.entries.max(2).next_power_of_two().ilog2();
        scratch.page.push(width as u8);
        encode_runs(&scratch.indices, width, &mut scratch.page);
        Encoding::RLE_DICTIONARY
    }

    fn close(self, rows: usize, scratch: &mut Scratch) -> Result<(Bytes, ColumnCloseResult)> {
        let size: usize = self
            .pages
            .iter()
            .map(|page| page.compressed_size() + 32)
            .sum();
        let mut sink = TrackedWrite::new(Vec::with_capacity(size + self.dictionary.page.len()));
        let mut writer = SerializedPageWriter::new(&mut sink);
        let (mut encodings, mut unpacked, mut first_page) =
            (vec![Encoding::PLAIN, Encoding::RLE], 0, 0);
        let has_dictionary = self.pages[0].encoding() == Encoding::RLE_DICTIONARY;
        if has_dictionary {
            scratch.page.clone_from(&self.dictionary.page);
            let page = Page::DictionaryPage {
                buf: scratch.compress()?,
                num_values: self.dictionary.entries,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            };
            let written = writer.write_page(CompressedPage::new(page, scratch.page.len()))?;
            (unpacked, first_page) = (written.uncompressed_size, written.bytes_written);
            encodings.push(Encoding::RLE_DICTIONARY);
        }
        for page in self.pages {
            unpacked += writer.write_page(page)?.uncompressed_size;
        }
        let bytes = Bytes::from(sink.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(self.descriptor)
            .set_compression(Compression::SNAPPY)
            .set_encodings(encodings)
            .set_num_values(rows as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(unpacked as i64)
            .set_dictionary_page_offset(has_dictionary.then_some(0))
            .set_data_page_offset(first_page as i64);
        let about = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: rows as u64,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok((bytes, about))
    }
}

/// A page starts with which of its values are there, after the length of that. Returns how many are.
fn start_page(array: &ArrayRef, Scratch { page, indices, .. }: &mut Scratch) -> usize {
    page.clear();
    page.extend([0; 4]);
    match array.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
        None => push_run(1, array.len(), 1, page),
        Some(nulls) => {
            indices.clear();
            indices.extend(nulls.iter().map(u32::from));
            encode_runs(indices, 1, page);
        }
    }
    let length = page.len() as u32 - 4;
    page[..4].copy_from_slice(&length.to_le_bytes());
    array.len() - array.logical_null_count()
}

/// Parquet's mix of runs and packed bits. Here a page is all one or all the other.
fn encode_runs(values: &[u32], width: u32, out: &mut Vec<u8>) {
    let changes = values
        .iter()
        .zip(values.iter().skip(1))
        .filter(|(one, next)| one != next)
        .count();
    if changes * 16 <= values.len() * width.min(4) as usize {
        for run in values.chunk_by(u32::eq) {
            push_run(run[0], run.len(), width, out);
        }
        return;
    }
    for group in values.chunks(63 * 8) {
        let eights = group.len().div_ceil(8);
        out.push((eights << 1 | 1) as u8);
        let end = out.len() + eights * width as usize;
        pack_bits(group, width, out);
        out.resize(end, 0);
    }
}

fn push_run(value: u32, length: usize, width: u32, out: &mut Vec<u8>) {
    let mut header = length << 1;
    while header >= 0x80 {
        out.push(header as u8 | 0x80);
        header >>= 7;
    }
    out.push(header as u8);
    out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8) as usize]);
}

fn pack_bits(values: &[u32], width: u32, out: &mut Vec<u8>) {
    let (mut bits, mut filled) = (0u64, 0);
    for &value in values {
        bits |= u64::from(value) << filled;
        filled += width;
        if filled >= 32 {
            out.extend_from_slice(&(bits as u32).to_le_bytes());
            (bits, filled) = (bits >> 32, filled - 32);
        }
    }
    out.extend_from_slice(&bits.to_le_bytes()[..filled.div_ceil(8) as usize]);
}
