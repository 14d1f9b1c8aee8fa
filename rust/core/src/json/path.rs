//! Following a path into a JSON value.

use super::strings::Surrogates;
use super::tape::{Tape, Value};
use super::token::{Token, Type};

/// One step of a path. In an object it is a key. In an array it is a position, where -1 is the
/// last, or `*`, which joins the text that the rest of the path finds in every element.
#[derive(Clone)]
pub struct Step {
    name: String,
    position: Option<isize>,
}

impl Step {
    /// The step that is spelled `name`.
    pub fn new(name: String) -> Self {
        let position = name.parse().ok().filter(|_| !name.starts_with('+'));
        Step { name, position }
    }

    /// Its name, if it can only be a key.
    pub fn as_key(&self) -> Option<&str> {
        (self.position.is_none() && self.name != "*").then_some(&self.name)
    }

    fn element<'a>(&self, array: Value<'a>) -> Option<Value<'a>> {
        let position = match self.position? {
            back @ ..0 => array.children().count().checked_add_signed(back)?,
            forward => forward as usize,
        };
        array.children().nth(position)
    }
}

impl Value<'_> {
    /// Calls `take` with the value at `path`, if there is one. A path goes on into a string that
    /// holds JSON.
    #[inline]
    pub fn follow(self, path: &[Step], take: &mut dyn FnMut(Value)) {
        let [step, rest @ ..] = path else {
            return take(self);
        };
        let next = match self.kind() {
            Type::Object => self.get(step.name.as_bytes()),
            Type::Array if step.name == "*" => return self.join(rest, take),
            Type::Array => step.element(self),
            Type::String | Type::EscapedString => return self.follow_in_text(path, take),
            _ => None,
        };
        if let Some(next) = next {
            next.follow(rest, take);
        }
    }

    fn join(self, path: &[Step], take: &mut dyn FnMut(Value)) {
        let mut joined = Vec::new();
        for element in self.children() {
            element.follow(path, &mut |part| {
                if part.is_string() {
                    joined.extend_from_slice(part.raw());
                }
            });
        }
        if !joined.is_empty() {
            let token = Token::new(Type::EscapedString, 0, joined.len());
            take(Value::new(&joined, &[token], 0));
        }
    }

    fn follow_in_text(self, path: &[Step], take: &mut dyn FnMut(Value)) {
        let (mut tape, mut scratch) = (Tape::default(), Vec::new());
        let text = self.content(Surrogates::Replace, &mut scratch);
        if let Some(inner) = tape.parse_stored(text).filter(|inner| !inner.is_string()) {
            inner.follow(path, take);
        }
    }
}
