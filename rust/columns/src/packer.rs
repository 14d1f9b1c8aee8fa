//! Packing rows straight out of an Arrow column.

use arrow_array::RecordBatch;
use rowpack_core::Payload;

use crate::Error;
use crate::texts::Texts;

/// A string column, from which any rows can be packed.
pub struct Packer {
    /// Each chunk, after the position of its first row.
    chunks: Vec<(usize, Texts)>,
}

impl Packer {
    /// Takes batches whose first column is the rows.
    pub fn new(batches: &[RecordBatch]) -> Result<Self, Error> {
        let (mut chunks, mut first) = (Vec::new(), 0);
        for batch in batches {
            chunks.push((first, Texts::new(batch.column(0))?));
            first += batch.num_rows();
        }
        Ok(Packer { chunks })
    }

    /// The payload of `rows`, which count from 0. A null is packed as an empty row.
    pub fn pack(&self, rows: &[usize], push: fn(&mut Payload, &[u8])) -> Result<Payload, Error> {
        let mut payload = Payload::default();
        for &row in rows {
            let begun = &self.chunks[..self.chunks.partition_point(|(first, _)| *first <= row)];
            let chunk = begun
                .last()
                .filter(|(first, texts)| row - first < texts.count());
            let (first, texts) = chunk.ok_or(Error::NoSuchRow(row))?;
            let text = texts.get(row - first).unwrap_or_default();
            simdutf8::basic::from_utf8(text).map_err(|_| Error::NotUtf8(row))?;
            push(&mut payload, text);
        }
        Ok(payload)
    }
}
