//! Reading any of Arrow's string layouts as bytes, in place.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, LargeStringArray, StringArray, StringViewArray};
use arrow_schema::DataType;

use crate::Error;

/// One chunk of a string column.
pub enum Texts {
    /// Arrow's `string`.
    Small(StringArray),
    /// Arrow's `large_string`.
    Large(LargeStringArray),
    /// Arrow's `string_view`.
    View(StringViewArray),
    /// A dictionary: the array, its keys, and its values.
    Dictionary(ArrayRef, Vec<usize>, Box<Texts>),
}

impl Texts {
    /// Takes an array of strings, or a dictionary of them.
    pub fn new(array: &ArrayRef) -> Result<Self, Error> {
        Ok(match array.data_type() {
            DataType::Utf8 => Texts::Small(array.as_string().clone()),
            DataType::LargeUtf8 => Texts::Large(array.as_string().clone()),
            DataType::Utf8View => Texts::View(array.as_string_view().clone()),
            DataType::Dictionary(..) => {
                let dictionary = array.as_any_dictionary();
                let values = dictionary.values();
                let keys = if values.is_empty() {
                    vec![0; array.len()]
                } else {
                    dictionary.normalized_keys()
                };
                Texts::Dictionary(array.clone(), keys, Box::new(Texts::new(values)?))
            }
            other => return Err(Error::NotText(other.clone())),
        })
    }

    /// The number of texts, nulls included.
    pub fn count(&self) -> usize {
        match self {
            Texts::Small(array) => array.len(),
            Texts::Large(array) => array.len(),
            Texts::View(array) => array.len(),
            Texts::Dictionary(_, keys, _) => keys.len(),
        }
    }

    /// The text at `index`, unless it is null.
    #[inline]
    pub fn get(&self, index: usize) -> Option<&[u8]> {
        match self {
            Texts::Small(array) => array.is_valid(index).then(|| array.value(index).as_bytes()),
            Texts::Large(array) => array.is_valid(index).then(|| array.value(index).as_bytes()),
            Texts::View(array) => array.is_valid(index).then(|| array.value(index).as_bytes()),
            Texts::Dictionary(array, keys, values) => {
                values.get(array.is_valid(index).then(|| keys[index])?)
            }
        }
    }
}
