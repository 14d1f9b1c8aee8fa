//! Wary reading of a provider's JSON, in which any member may be absent, null or of another type.

use rowpack_columns::Strings;
use rowpack_core::json::{Type, Value};
use rowpack_core::scalars;

/// A value, or nothing. A null is nothing.
#[derive(Clone, Copy)]
pub struct Member<'a>(pub Option<Value<'a>>);

impl<'a> Member<'a> {
    #[inline(always)]
    pub fn get(self, name: &str) -> Self {
        let member = self.0.and_then(|object| object.get(name.as_bytes()));
        Member(member.filter(|member| member.kind() != Type::Null))
    }

    /// The first of `names` that is there. Google's SDKs save in snake case what its API sends in
    /// camel case.
    #[inline(always)]
    pub fn any(self, names: &[&str]) -> Self {
        Member(names.iter().find_map(|name| self.get(name).0))
    }

    /// The first of `paths` that leads to something. Slashes part the steps, and `0` is the first
    /// element of a list.
    pub fn at(self, paths: &[&str]) -> Self {
        let step = |member: Self, name| match name {
            "" => member,
            "0" => member.first(),
            name => member.get(name),
        };
        Member(
            paths
                .iter()
                .find_map(|path| path.split('/').fold(self, step).0),
        )
    }

    /// Whether it has this member, even as a null.
    pub fn has(self, name: &str) -> bool {
        self.0
            .is_some_and(|object| object.get(name.as_bytes()).is_some())
    }

    pub fn or(self, other: Self) -> Self {
        Member(self.0.or(other.0))
    }

    pub fn exists(self) -> bool {
        self.0.is_some()
    }

    pub fn is(self, text: &str) -> bool {
        self.0.is_some_and(|value| value.is(text.as_bytes()))
    }

    pub fn is_a(self, kind: Type) -> bool {
        self.0.is_some_and(|value| value.kind() == kind)
    }

    /// A string as it is written, or nothing for any other value.
    pub fn word(self) -> &'a [u8] {
        self.0
            .filter(|value| value.is_string())
            .map_or(b"", Value::raw)
    }

    pub fn elements(self) -> impl Iterator<Item = Member<'a>> {
        let array = self.0.filter(|value| value.kind() == Type::Array);
        array
            .into_iter()
            .flat_map(Value::children)
            .map(|element| Member(Some(element)))
    }

    /// As `elements`, but Vertex also takes one object in place of a list of one.
    pub fn one_or_more(self) -> impl Iterator<Item = Member<'a>> {
        self.elements()
            .chain(self.is_a(Type::Object).then_some(self))
    }

    pub fn first(self) -> Self {
        self.elements().next().unwrap_or(Member(None))
    }

    /// A count, or 0. The ceiling lets counts be added up.
    pub fn count(self) -> i64 {
        let number = self.0.and_then(|value| scalars::integer(value.raw()));
        number
            .filter(|number| (0..1 << 40).contains(number))
            .unwrap_or(0)
    }

    /// Appends a string's content.
    pub fn append_string(self, out: &mut Vec<u8>) {
        if let Some(value) = self.0.filter(|value| value.is_string()) {
            value.append_content(out);
        }
    }

    /// Appends content that is a string or a list of parts, leaving out all that is not text.
    pub fn append_text(self, out: &mut Vec<u8>) {
        self.append_string(out);
        for part in self.one_or_more() {
            let is_text = matches!(
                part.get("type").word(),
                b"" | b"text" | b"input_text" | b"output_text"
            );
            if is_text && !part.get("thought").is_a(Type::True) {
                part.get("text").append_string(out);
            }
        }
    }

    /// The id that a batch line's request was given.
    pub fn request_id(self) -> Self {
        let id = self.any(&["custom_id", "key", "recordId"]);
        if id.exists() {
            id
        } else {
            self.get("metadata").any(&["key"])
        }
    }

    /// Adds a string or a number to `column`, or else a null.
    pub fn push_to(self, column: &mut Strings) {
        match self
            .0
            .filter(|value| !matches!(value.kind(), Type::Array | Type::Object))
        {
            Some(value) => {
                value.append_content(&mut column.bytes);
                column.end_value();
            }
            None => column.push_null(),
        }
    }
}

/// Adds what `write` appends as one value, or a null if it appends nothing.
pub fn push_written(column: &mut Strings, write: impl FnOnce(&mut Vec<u8>)) {
    let start = column.bytes.len();
    write(&mut column.bytes);
    if column.bytes.len() > start {
        column.end_value()
    } else {
        column.push_null()
    }
}
