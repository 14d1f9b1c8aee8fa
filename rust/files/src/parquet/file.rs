//! Laying finished pages out as row groups, with a footer.

use std::mem::take;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema};
use parquet::basic::{Compression, Encoding, LogicalType, Repetition, Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataWriter,
    RowGroupMetaData,
};
use parquet::file::properties::DEFAULT_CREATED_BY;
use parquet::schema::types::{self, ColumnDescPtr, SchemaDescPtr, SchemaDescriptor, TypePtr};

use super::Pages;
use super::bounds::Bounds;
use super::pages::{Page, physical_type};
use crate::arrays::is_json;

const MAGIC: &[u8] = b"PAR1";

/// Gives the bytes of one file, in order.
pub struct FileWriter {
    schema: SchemaDescPtr,
    arrow_schema: Option<String>,
    groups: Vec<RowGroupMetaData>,
    /// The pages of the group that is being filled, by column.
    waiting: Vec<Vec<Page>>,
    rows: usize,
    ready: Vec<Vec<u8>>,
    length: usize,
}

impl FileWriter {
    /// Each column is text, a boolean, a 32-bit or 64-bit integer, a double, or a list or a struct
    /// of those. `arrow_schema` is stored for Arrow's readers.
    pub fn new(schema: &Schema, arrow_schema: Option<String>) -> Result<Self> {
        let fields = schema.fields().iter().map(|each| node(each.name(), each));
        let root = types::Type::group_type_builder("schema")
            .with_fields(fields.collect::<Result<_>>()?)
            .build()?;
        let schema = Arc::new(SchemaDescriptor::new(Arc::new(root)));
        Ok(FileWriter {
            waiting: schema.columns().iter().map(|_| Vec::new()).collect(),
            schema,
            arrow_schema,
            groups: Vec::new(),
            rows: 0,
            ready: vec![MAGIC.into()],
            length: MAGIC.len(),
        })
    }

    /// Takes the next pages. Returns the file's next bytes, if they end a row group.
    pub fn append(&mut self, pages: Pages) -> Result<Vec<Vec<u8>>> {
        let types = self.schema.columns().iter();
        let given = pages.pages.iter().map(|page| page.physical);
        if pages.rows > 0 && !given.eq(types.map(|column| column.physical_type())) {
            return Err(ParquetError::General(
                "the columns are not those declared".into(),
            ));
        }
        if let Some(dictionaries) = pages.ended.filter(|_| self.rows > 0) {
            self.end_group(dictionaries)?;
        }
        for (column, page) in self.waiting.iter_mut().zip(pages.pages) {
            column.push(page);
        }
        self.rows += pages.rows;
        Ok(take(&mut self.ready))
    }

    /// The rest of the file. `last` is from [`super::Groups::finish`].
    pub fn finish(&mut self, last: Pages) -> Result<Vec<Vec<u8>>> {
        let mut rest = self.append(last)?;
        let stored = |schema| vec![KeyValue::new("ARROW:schema".into(), schema)];
        let about = FileMetaData::new(
            1,
            self.groups.iter().map(RowGroupMetaData::num_rows).sum(),
            Some(DEFAULT_CREATED_BY.into()),
            self.arrow_schema.take().map(stored),
            self.schema.clone(),
            None,
        );
        let (all, mut footer) = (ParquetMetaData::new(about, take(&mut self.groups)), vec![]);
        ParquetMetaDataWriter::new(&mut footer, &all).finish()?;
        rest.push(footer);
        Ok(rest)
    }

    fn end_group(&mut self, dictionaries: Vec<Option<Page>>) -> Result<()> {
        let (schema, mut columns) = (self.schema.clone(), Vec::new());
        for (index, dictionary) in dictionaries.into_iter().enumerate() {
            let pages = take(&mut self.waiting[index]);
            columns.push(self.add_column(schema.column(index), dictionary, pages)?);
        }
        let size = columns.iter().map(ColumnChunkMetaData::uncompressed_size);
        let group = RowGroupMetaData::builder(schema)
            .set_num_rows(take(&mut self.rows) as i64)
            .set_total_byte_size(size.sum())
            .set_column_metadata(columns);
        self.groups.push(group.build()?);
        Ok(())
    }

    fn add_column(
        &mut self,
        column: ColumnDescPtr,
        dictionary: Option<Page>,
        pages: Vec<Page>,
    ) -> Result<ColumnChunkMetaData> {
        let (start, physical) = (self.length, column.physical_type());
        let first_data = start + dictionary.as_ref().map_or(0, |page| page.bytes.len());
        let mut encodings = vec![Encoding::PLAIN, Encoding::RLE];
        encodings.extend(dictionary.as_ref().map(|_| Encoding::RLE_DICTIONARY));
        let about = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::SNAPPY)
            .set_encodings(encodings)
            .set_dictionary_page_offset(dictionary.as_ref().map(|_| start as i64))
            .set_data_page_offset(first_data as i64);
        let (mut values, mut nulls, mut unpacked, mut bounds) = (0, 0, 0, Bounds::Empty);
        for page in dictionary.into_iter().chain(pages) {
            (values, nulls) = (values + page.values, nulls + page.nulls);
            unpacked += page.unpacked;
            bounds = bounds.join(page.bounds);
            self.length += page.bytes.len();
            self.ready.push(page.bytes);
        }
        about
            .set_num_values(values as i64)
            .set_total_compressed_size((self.length - start) as i64)
            .set_total_uncompressed_size(unpacked as i64)
            .set_statistics(bounds.statistics(physical, nulls as u64))
            .build()
    }
}

fn node(name: &str, field: &Field) -> Result<TypePtr> {
    let group = |name, repetition, fields| {
        types::Type::group_type_builder(name)
            .with_repetition(repetition)
            .with_fields(fields)
    };
    let built = match field.data_type() {
        DataType::List(element) => {
            let list = group(
                "list",
                Repetition::REPEATED,
                vec![node("element", element)?],
            );
            group(name, Repetition::OPTIONAL, vec![Arc::new(list.build()?)])
                .with_logical_type(Some(LogicalType::List))
                .build()
        }
        DataType::Struct(members) => {
            let members = members.iter().map(|member| node(member.name(), member));
            group(name, Repetition::OPTIONAL, members.collect::<Result<_>>()?).build()
        }
        kind => types::Type::primitive_type_builder(name, physical_type(kind))
            .with_repetition(Repetition::OPTIONAL)
            .with_logical_type(match physical_type(kind) {
                Type::BYTE_ARRAY if is_json(field) => Some(LogicalType::Json),
                Type::BYTE_ARRAY => Some(LogicalType::String),
                _ => None,
            })
            .build(),
    };
    built.map(Arc::new)
}
