//! Reading any of Arrow's string layouts as bytes, in place.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, LargeStringArray, StringArray, StringViewArray};
use arrow_buffer::NullBuffer;
use arrow_schema::DataType;

use crate::Error;

enum Layout {
    Small(StringArray),
    Large(LargeStringArray),
    View(StringViewArray),
}

/// One chunk of a string column.
pub struct Texts {
    values: Layout,
    /// For a dictionary, each row's index in `values`.
    keys: Option<Vec<usize>>,
    nulls: Option<NullBuffer>,
    count: usize,
}

impl Texts {
    /// Takes an array of strings, or a dictionary of them.
    pub fn new(array: &ArrayRef) -> Result<Self, Error> {
        let dictionary = array.as_any_dictionary_opt();
        let values = dictionary.map_or(array, |dictionary| dictionary.values());
        // With no values, every row is null and no key is read.
        let keyed = dictionary.filter(|_| !values.is_empty());
        Ok(Texts {
            values: match values.data_type() {
                DataType::Utf8 => Layout::Small(values.as_string().clone()),
                DataType::LargeUtf8 => Layout::Large(values.as_string().clone()),
                DataType::Utf8View => Layout::View(values.as_string_view().clone()),
                other => return Err(Error::NotText(other.clone())),
            },
            keys: keyed.map(|dictionary| dictionary.normalized_keys()),
            nulls: array.logical_nulls(),
            count: array.len(),
        })
    }

    /// The number of texts, nulls included.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The text in `row`, unless it is null.
    #[inline(always)]
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return None;
        }
        let index = self.keys.as_ref().map_or(row, |keys| keys[row]);
        Some(match &self.values {
            Layout::Small(array) => array.value(index).as_bytes(),
            Layout::Large(array) => array.value(index).as_bytes(),
            Layout::View(array) => array.value(index).as_bytes(),
        })
    }
}
