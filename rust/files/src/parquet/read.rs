//! Reading flat columns of a local file as text, any range of rows on any thread.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parquet::basic::{CompressionCodec, ConvertedType, LogicalType, Type};
use parquet::column::page::PageReader;
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescriptor;

use crate::write::float_text;

/// What a row counts for beside its text.
const ROW_BYTES: usize = 64;

/// A file whose footer has been read.
pub struct ParquetFile {
    path: PathBuf,
    about: ParquetMetaData,
}

/// A name and, if the column can be read here, its position among the leaves and its type.
pub type Column = (String, Option<(usize, &'static str)>);

/// Some rows of one row group.
pub type Rows = (usize, Range<usize>);

impl ParquetFile {
    /// Reads the footer.
    pub fn open(path: &Path) -> Result<Self> {
        let about = ParquetMetaDataReader::new().parse_and_finish(&File::open(path)?)?;
        Ok(ParquetFile {
            path: path.into(),
            about,
        })
    }

    /// Its columns, in order.
    pub fn columns(&self) -> Vec<Column> {
        let schema = self.about.file_metadata().schema_descr();
        let fields = schema.root_schema().get_fields().iter();
        let mut columns: Vec<_> = fields.map(|field| (field.name().into(), None)).collect();
        for (leaf, column) in schema.columns().iter().enumerate() {
            use CompressionCodec::{SNAPPY, UNCOMPRESSED, ZSTD};
            let groups = self.about.row_groups().iter();
            let mut codecs = groups.map(|group| group.column(leaf).compression_codec());
            if codecs.all(|codec| matches!(codec, UNCOMPRESSED | SNAPPY | ZSTD)) {
                columns[schema.get_column_root_idx(leaf)].1 =
                    type_name(column).map(|kind| (leaf, kind));
            }
        }
        columns
    }

    /// How many row groups it has.
    pub fn groups(&self) -> usize {
        self.about.num_row_groups()
    }

    fn pages(&self, group: usize, leaf: usize) -> Result<SerializedPageReader<File>> {
        let (file, group) = (File::open(&self.path)?, self.about.row_group(group));
        let rows = group.num_rows().try_into()?;
        SerializedPageReader::new(Arc::new(file), group.column(leaf), rows, None)
    }

    /// Cuts a row group into ranges of about `bytes`. They end where the pages of the first of
    /// `leaves` do, if those are small, so that each page is unpacked by one thread.
    pub fn cut(&self, group: usize, leaves: &[usize], bytes: usize) -> Result<Vec<Rows>> {
        let rows: usize = self.about.row_group(group).num_rows().try_into()?;
        if rows == 0 {
            return Ok(Vec::new());
        }
        let mut row_bytes = ROW_BYTES;
        for &leaf in leaves {
            row_bytes += self.row_bytes(group, leaf, rows)?;
        }
        let (usual, mut pages) = ((bytes / row_bytes).max(1), self.pages(group, leaves[0])?);
        let (mut ranges, mut start, mut end) = (Vec::new(), 0, 0);
        while let Some(page) = pages.peek_next_page()? {
            pages.skip_next_page()?;
            end += page.num_rows.or(page.num_levels).unwrap_or(0);
            if end > rows {
                break;
            }
            while end - start > 4 * usual {
                ranges.push((group, start..start + usual));
                start += usual;
            }
            if end > start && (2 * (end - start) >= usual || end == rows) {
                ranges.push((group, start..end));
                start = end;
            }
        }
        if end == rows {
            Ok(ranges)
        } else {
            Err(miscounted())
        }
    }

    /// The footer's sizes are of encoded values, far too small for those in a dictionary.
    fn row_bytes(&self, group: usize, leaf: usize, rows: usize) -> Result<usize> {
        let chunk = self.about.row_group(group).column(leaf);
        let mut bytes = usize::try_from(chunk.uncompressed_size())? / rows;
        let mut pages = self.pages(group, leaf)?;
        let is_text = chunk.column_type() == Type::BYTE_ARRAY;
        if is_text
            && pages.peek_next_page()?.is_some_and(|page| page.is_dict)
            && let Some(page) = pages.get_next_page()?
        {
            let mut rest = &page.buffer()[..];
            bytes = bytes.max(rest.len() / page.num_values().max(1) as usize);
            while let Some((length, after)) = rest.split_first_chunk() {
                let length = (u32::from_le_bytes(*length) as usize).min(after.len());
                // Every row may hold the longest entry.
                (bytes, rest) = (bytes.max(length / 32), &after[length..]);
            }
        }
        Ok(bytes)
    }
}

fn miscounted() -> ParquetError {
    ParquetError::General("a column's length is not that of its row group".into())
}

fn type_name(column: &ColumnDescriptor) -> Option<&'static str> {
    use ConvertedType::{INT_32, INT_64, NONE, UTF8};
    let is_plain = matches!(
        column.logical_type_ref(),
        None | Some(LogicalType::String | LogicalType::Integer(_))
    );
    match (column.physical_type(), column.converted_type()) {
        _ if !is_plain || column.path().parts().len() > 1 || column.max_rep_level() > 0 => None,
        (Type::BYTE_ARRAY, UTF8) => Some("string"),
        (Type::INT32, NONE | INT_32) => Some("int32"),
        (Type::INT64, NONE | INT_64) => Some("int64"),
        (Type::DOUBLE, NONE) => Some("double"),
        (Type::BOOLEAN, NONE) => Some("bool"),
        _ => None,
    }
}

/// One thread's place in one row group. It can only move on.
pub struct Cursor {
    readers: Vec<(ColumnReader, bool)>,
    row: usize,
}

impl Cursor {
    /// At the start of `group`.
    pub fn new(file: &ParquetFile, group: usize, leaves: &[usize]) -> Result<Self> {
        let reader = |&leaf| {
            let column = file.about.file_metadata().schema_descr().column(leaf);
            let is_optional = column.max_def_level() > 0;
            let pages = Box::new(file.pages(group, leaf)?);
            Ok((get_column_reader(column, pages), is_optional))
        };
        let readers = leaves.iter().map(reader).collect::<Result<_>>()?;
        Ok(Cursor { readers, row: 0 })
    }

    /// For each column, its cells in `rows`. They may not be UTF-8.
    pub fn read(&mut self, rows: Range<usize>) -> Result<Vec<Vec<Option<ByteArray>>>> {
        let counts = (rows.start - self.row, rows.len());
        self.row = rows.end;
        fn shown(value: impl std::fmt::Display) -> ByteArray {
            let mut text = Vec::new();
            write!(text, "{value}").expect("a Vec takes any write");
            text.into()
        }
        let column = |(reader, is_optional): &mut (ColumnReader, bool)| match reader {
            ColumnReader::ByteArrayColumnReader(each) => cells(each, *is_optional, counts, |it| it),
            ColumnReader::Int32ColumnReader(each) => cells(each, *is_optional, counts, shown),
            ColumnReader::Int64ColumnReader(each) => cells(each, *is_optional, counts, shown),
            ColumnReader::BoolColumnReader(each) => cells(each, *is_optional, counts, shown),
            ColumnReader::DoubleColumnReader(each) => {
                cells(each, *is_optional, counts, |it| shown(float_text(it)))
            }
            _ => Err(ParquetError::General("a column has changed".into())),
        };
        self.readers.iter_mut().map(column).collect()
    }
}

fn cells<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    is_optional: bool,
    (skipped, count): (usize, usize),
    as_text: impl Fn(T::T) -> ByteArray,
) -> Result<Vec<Option<ByteArray>>> {
    let (mut levels, mut values) = (Vec::with_capacity(count), Vec::with_capacity(count));
    if reader.skip_records(skipped)? != skipped
        || reader
            .read_records(count, Some(&mut levels), None, &mut values)?
            .0
            != count
    {
        return Err(miscounted());
    }
    let mut values = values.into_iter().map(as_text);
    let cell = |row: usize| (!is_optional || levels[row] > 0).then(|| values.next())?;
    Ok((0..count).map(cell).collect())
}
