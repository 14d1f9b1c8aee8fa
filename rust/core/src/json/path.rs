//! Following a path into a JSON value.

use super::compact::Style;
use super::strings::Surrogates;
use super::tape::{Tape, Value};
use super::token::{Token, Type};

/// One step of a path. In an object it is a key. In an array it is a position, where -1 is the
/// last, or `*`, which stands for every element.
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

/// What `*` makes of the values that the rest of the path finds.
#[derive(Clone, Copy)]
enum Star {
    Joins,
    Lists,
}

impl Value<'_> {
    /// Calls `take` with the value at `path`, if there is one. A path goes on into a string that
    /// holds JSON. `*` joins the texts that it finds, as the parts of one message need.
    #[inline]
    pub fn follow(self, path: &[Step], take: &mut dyn FnMut(Value)) {
        self.walk(path, Star::Joins, take);
    }

    /// As [`Value::follow`], but `*` gives a list, with a null for each element that has no value.
    #[inline]
    pub fn select(self, path: &[Step], take: &mut dyn FnMut(Value)) {
        self.walk(path, Star::Lists, take);
    }

    #[inline]
    fn walk(self, path: &[Step], star: Star, take: &mut dyn FnMut(Value)) {
        let [step, rest @ ..] = path else {
            return take(self);
        };
        let next = match self.kind() {
            Type::Object => self.get(step.name.as_bytes()),
            Type::Array if step.name == "*" => {
                return match star {
                    Star::Joins => self.join(rest, take),
                    Star::Lists => self.list(rest, take),
                };
            }
            Type::Array => step.element(self),
            Type::String | Type::EscapedString => return self.walk_in_text(path, star, take),
            _ => None,
        };
        if let Some(next) = next {
            next.walk(rest, star, take);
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

    fn list(self, path: &[Step], take: &mut dyn FnMut(Value)) {
        let mut json = vec![b'['];
        for element in self.children() {
            json.extend((json.len() > 1).then_some(b','));
            let start = json.len();
            element.select(path, &mut |part| part.write(Style::default(), &mut json));
            if json.len() == start {
                json.extend_from_slice(b"null");
            }
        }
        json.push(b']');
        if let Some(list) = Tape::default().parse_stored(&json) {
            take(list);
        }
    }

    fn walk_in_text(self, path: &[Step], star: Star, take: &mut dyn FnMut(Value)) {
        let (mut tape, mut scratch) = (Tape::default(), Vec::new());
        let text = self.content(Surrogates::Replace, &mut scratch);
        if let Some(inner) = tape.parse_stored(text).filter(|inner| !inner.is_string()) {
            inner.walk(path, star, take);
        }
    }
}
