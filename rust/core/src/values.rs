//! Reading a value of a known type out of the words that a model puts around it.

use crate::labels::{bare, normal, tokens, undressed, words};
use crate::remarks::{HEDGES, disputes, is_among};
use crate::scalars::{self, Kind};

/// Besides a field's own name, only these may stand before its value and a colon.
const TITLES: &str = "answer|final answer|the answer is|label|category|class|classification|\
    choice|result|output|response|prediction|verdict|rating|score|sentiment|intent|topic|\
    antwort|réponse|respuesta|resposta|risposta|ответ|答案|回答";
/// In a list's item, what follows one of these may be another item.
const SEPARATORS: &str = ",;|/&+、،؛\n";
/// A leading value is looked for before this many marks, since a label may hold some.
const MOST_MARKS: usize = 8;

/// A value that is not text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar<'a> {
    /// A whole number.
    Integer(i64),
    /// A finite double.
    Float(f64),
    /// `true` or `false`.
    Boolean(bool),
    /// One of the choices, as it was given.
    Label(&'a str),
}

/// A text's first reading, and whether it has no other.
pub type Found<'a> = Option<(Scalar<'a>, bool)>;

impl Kind {
    /// The value that `text` is, with nothing around it. Text has none.
    #[inline(always)]
    pub fn exact(&self, text: &[u8]) -> Option<Scalar<'_>> {
        match self {
            Kind::Text => None,
            Kind::Integer => scalars::integer(text).map(Scalar::Integer),
            Kind::Float => scalars::float(text).map(Scalar::Float),
            Kind::Boolean => scalars::boolean(text).map(Scalar::Boolean),
            Kind::Choice(choices) => choices.find(text).map(Scalar::Label),
        }
    }

    /// The value that `text` gives to the field `name`: alone, after a title, or before remarks.
    ///
    /// ```
    /// use rowpack_core::{Scalar, scalars::Kind};
    /// assert_eq!(Kind::Integer.read(b"Stars: **4**, good.", "stars"), Some((Scalar::Integer(4), true)));
    /// ```
    #[inline(always)]
    pub fn read(&self, text: &[u8], name: &str) -> Found<'_> {
        self.read_as(text, name, false)
    }

    /// [`Kind::read`], for a value that may be an item of a list, where `a, b` is not just `a`.
    #[inline(always)]
    pub fn read_as(&self, text: &[u8], name: &str, is_item: bool) -> Found<'_> {
        match self.exact(text) {
            Some(Scalar::Integer(_)) if text.contains(&b'.') => {
                self.read_words(text, name, is_item)
            }
            Some(value) => Some((value, true)),
            None => self.read_words(text, name, is_item),
        }
    }

    /// Whether `value` has one reading as this type. An empty one is a null, which fits every type.
    pub fn fits(&self, value: &[u8], name: &str, is_item: bool) -> bool {
        value.is_empty()
            || matches!(self, Kind::Text)
            || matches!(self.read_as(value, name, is_item), Some((_, true)))
    }

    /// Whether a value of this type stands anywhere in `text`.
    pub fn is_named_in(&self, text: &[u8]) -> bool {
        self.has_rival(&normal(&String::from_utf8_lossy(text)), None)
    }

    #[inline(never)]
    fn read_words(&self, text: &[u8], name: &str, is_item: bool) -> Found<'_> {
        let text = normal(str::from_utf8(text).ok()?);
        let stated = self.stated(&text, is_item);
        let titled = || self.titled(&text, name, is_item);
        let sure = stated.filter(|&(_, is_sure)| is_sure);
        sure.or_else(titled).or(stated)
    }

    fn stated(&self, text: &str, is_item: bool) -> Found<'_> {
        self.whole(text).or_else(|| self.leading(text, is_item))
    }

    /// The value that is all of `text`, but for its dress.
    fn whole(&self, text: &str) -> Found<'_> {
        let plain = undressed(text);
        let value = match self {
            Kind::Text => None,
            Kind::Integer => scalars::grouped_integer(plain).map(Scalar::Integer),
            Kind::Float => scalars::grouped_float(plain).map(Scalar::Float),
            Kind::Boolean => scalars::yes_or_no(plain).map(Scalar::Boolean),
            Kind::Choice(choices) => choices.dressed(text).map(Scalar::Label),
        }?;
        let is_sure = !(matches!(self, Kind::Integer) && scalars::may_be_thousands(plain));
        Some((value, is_sure))
    }

    /// The value in `Yes, they match.`, which punctuation sets off and nothing later disputes.
    fn leading(&self, text: &str, is_item: bool) -> Found<'_> {
        let marks: Vec<_> = marks(text).take(MOST_MARKS).collect();
        let with_rest = |&at: &usize| Some((self.whole(&text[..at])?, text.split_at(at)));
        let ((value, is_sure), (head, rest)) = marks.iter().rev().find_map(with_rest)?;
        let is_number = matches!(self, Kind::Integer | Kind::Float);
        let is_disputed = disputes(&bare(head), rest, is_number)
            || self.has_rival(rest, Some(value))
            || (is_item && rest.contains(|c| SEPARATORS.contains(c)));
        Some((value, is_sure && !is_disputed))
    }

    /// The value in `Answer: positive`. A title that is not known may reverse a label.
    fn titled(&self, text: &str, name: &str, is_item: bool) -> Found<'_> {
        let (title, rest) = text.split_once(':')?;
        let title = words(&bare(title));
        if is_among(TITLES, &title) || (!title.is_empty() && title == words(&bare(name))) {
            return self.stated(rest, is_item);
        }
        let is_plain = |word: &str| {
            !word.is_empty()
                && word.chars().all(char::is_alphabetic)
                && !is_among(HEDGES, word)
                && self.whole(word).is_none()
        };
        let is_title = title.split(' ').count() <= 3 && title.split(' ').all(is_plain);
        Some((self.whole(rest).filter(|_| is_title)?.0, false))
    }

    /// Whether `text` names a value other than `own`.
    fn has_rival(&self, text: &str, own: Option<Scalar>) -> bool {
        match self {
            Kind::Text => false,
            Kind::Integer | Kind::Float => text.contains(|c: char| c.is_ascii_digit()),
            Kind::Boolean => tokens(text)
                .split(' ')
                .filter_map(scalars::yes_or_no)
                .any(|flag| own != Some(Scalar::Boolean(flag))),
            Kind::Choice(choices) => choices
                .named_in(text)
                .any(|label| own != Some(Scalar::Label(label))),
        }
    }
}

/// Where punctuation sets off what stands before it: not in `4.5`, `f(x)` or `well-meant`.
fn marks(text: &str) -> impl Iterator<Item = usize> {
    let is_word = |c: char| c.is_ascii_alphanumeric();
    let sets_off = move |&(at, c): &(usize, char)| {
        let (before, after) = (&text[..at], &text[at + c.len_utf8()..]);
        match c {
            ',' | '.' | ';' | ':' | '!' => !after.starts_with(is_word),
            '(' => !before.ends_with(is_word),
            '-' => before.ends_with(' ') && after.starts_with(' '),
            _ => "\n)]}–—。、".contains(c),
        }
    };
    text.char_indices().filter(sets_off).map(|(at, _)| at)
}
