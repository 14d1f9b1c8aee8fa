//! Proving that an answer fits its schema, so that the full validator sees only the rest.
//!
//! A rule may fail to prove a good answer, but never passes a bad one. It passes nothing that has a
//! keyword, a member or a number about which there could be two opinions.

use rowpack_core::chars;
use rowpack_core::json::{Surrogates, Tape, Type, Value};
use rowpack_core::scalars;

/// A few `$ref`s can describe a tree of any size.
const MOST_PARTS: usize = 10_000;
const MOST_DEPTH: usize = 32;

/// Up to this length, a number with no exponent is held exactly enough by a double.
const LONGEST_NUMBER: usize = 15;

/// A schema, or a part of one.
#[derive(Default)]
pub struct Rule {
    tests: Vec<Test>,
    properties: Vec<(Vec<u8>, Rule)>,
    items: Option<Box<Rule>>,
}

enum Test {
    Never,
    Types(Vec<Vec<u8>>),
    /// Scalars, each with whether it is a string.
    OneOf(Vec<(bool, Vec<u8>)>),
    AnyOf(Vec<Rule>),
    Has(Vec<u8>),
    Size(Measure, fn(&f64, &f64) -> bool, f64),
}

#[derive(Clone, Copy)]
enum Measure {
    Number,
    Characters,
    Items,
}

fn content(value: Value) -> Vec<u8> {
    value.content(Surrogates::Keep, &mut Vec::new()).to_vec()
}

fn number(value: Value) -> Option<f64> {
    let is_plain =
        value.raw().len() <= LONGEST_NUMBER && !value.raw().iter().any(u8::is_ascii_alphabetic);
    let is_number = matches!(value.kind(), Type::Integer | Type::Float);
    (is_plain && is_number).then(|| scalars::nearest_double(value.raw()))
}

impl Rule {
    /// The rule for a valid JSON Schema.
    pub fn new(schema: &str) -> Option<Self> {
        let mut tape = Tape::default();
        let root = tape.parse_stored(schema.as_bytes())?;
        Some(Self::of(root, root, 0, &mut 0))
    }

    fn of(node: Value, root: Value, depth: usize, parts: &mut usize) -> Self {
        let mut rule = Rule::default();
        *parts += 1;
        if node.kind() != Type::Object || depth > MOST_DEPTH || *parts > MOST_PARTS {
            rule.tests.push(Test::Never);
            return rule;
        }
        for (key, value) in node.members() {
            let mut inner = |node| Self::of(node, root, depth + 1, parts);
            let size = |measure, test| {
                number(value).map_or(Test::Never, |it| Test::Size(measure, test, it))
            };
            let scalar = |each: Value| (each.is_string(), content(each));
            rule.tests.push(match key.raw() {
                b"title" | b"description" | b"default" | b"examples" | b"$comment" => continue,
                b"$schema" | b"$defs" | b"definitions" if depth == 0 => continue,
                // No member is passed that `properties` does not name.
                b"additionalProperties"
                    if node
                        .get(b"properties")
                        .is_some_and(|it| it.members().count() > 0) =>
                {
                    continue;
                }
                b"properties" => {
                    let named = value
                        .members()
                        .map(|(name, each)| (content(name), inner(each)));
                    rule.properties = named.collect();
                    continue;
                }
                b"items" => {
                    rule.items = Some(Box::new(inner(value)));
                    continue;
                }
                b"required" => {
                    rule.tests
                        .extend(value.children().map(|name| Test::Has(content(name))));
                    continue;
                }
                b"type" if value.is_string() => Test::Types(vec![content(value)]),
                b"type" => Test::Types(value.children().map(content).collect()),
                b"enum" => Test::OneOf(value.children().map(scalar).collect()),
                b"const" => Test::OneOf(vec![scalar(value)]),
                b"anyOf" => Test::AnyOf(value.children().map(inner).collect()),
                b"$ref" => Test::AnyOf(target(root, value.raw()).map(inner).into_iter().collect()),
                b"minimum" => size(Measure::Number, f64::ge),
                b"maximum" => size(Measure::Number, f64::le),
                b"exclusiveMinimum" => size(Measure::Number, f64::gt),
                b"exclusiveMaximum" => size(Measure::Number, f64::lt),
                b"minLength" => size(Measure::Characters, f64::ge),
                b"maxLength" => size(Measure::Characters, f64::le),
                b"minItems" => size(Measure::Items, f64::ge),
                b"maxItems" => size(Measure::Items, f64::le),
                _ => Test::Never,
            });
        }
        rule
    }

    /// True if `value` surely fits.
    pub fn proves(&self, value: Value) -> bool {
        // What is inside is then for one of those rules to prove.
        let has_others = self.tests.iter().any(|test| matches!(test, Test::AnyOf(_)));
        let only_leads_on = has_others
            && self.tests.len() == 1
            && self.properties.is_empty()
            && self.items.is_none();
        self.tests.iter().all(|test| test.passes(value))
            && match value.kind() {
                Type::Object | Type::Array if only_leads_on => true,
                Type::Object => self.proves_members(value),
                Type::Array => value
                    .children()
                    .all(|item| self.items.as_ref().is_some_and(|rule| rule.proves(item))),
                Type::Integer | Type::Float => number(value).is_some(),
                Type::EscapedString => str::from_utf8(&content(value)).is_ok(),
                _ => true,
            }
    }

    fn proves_members(&self, object: Value) -> bool {
        let mut is_seen = vec![false; self.properties.len()];
        object.members().all(|(key, member)| {
            let at = self.properties.iter().position(|(name, _)| key.is(name));
            at.is_some_and(|at| {
                !std::mem::replace(&mut is_seen[at], true) && self.properties[at].1.proves(member)
            })
        })
    }
}

fn target<'a>(root: Value<'a>, reference: &[u8]) -> Option<Value<'a>> {
    let mut steps = reference.strip_prefix(b"#/")?.split(|&byte| byte == b'/');
    let is_plain = !reference.iter().any(|byte| b"%~\\".contains(byte));
    steps.try_fold(root, Value::get).filter(|_| is_plain)
}

impl Test {
    fn passes(&self, value: Value) -> bool {
        let kind = value.kind();
        match self {
            Test::Never => false,
            Test::Types(names) => names.iter().any(|name| match &name[..] {
                b"string" => value.is_string(),
                b"integer" => kind == Type::Integer,
                b"number" => matches!(kind, Type::Integer | Type::Float),
                b"boolean" => matches!(kind, Type::True | Type::False),
                b"null" => kind == Type::Null,
                b"array" => kind == Type::Array,
                b"object" => kind == Type::Object,
                _ => false,
            }),
            Test::OneOf(options) => options.iter().any(|(is_string, text)| match is_string {
                true => value.is(text),
                false => !value.is_string() && value.raw() == text,
            }),
            Test::AnyOf(rules) => rules.iter().any(|rule| rule.proves(value)),
            Test::Has(name) => kind != Type::Object || value.get(name).is_some(),
            Test::Size(measure, test, bound) => {
                let size = match measure {
                    Measure::Number => number(value),
                    Measure::Characters => value
                        .is_string()
                        .then(|| chars::count(&content(value)) as f64),
                    Measure::Items => {
                        (kind == Type::Array).then(|| value.children().count() as f64)
                    }
                };
                size.is_none_or(|size| test(&size, bound))
            }
        }
    }
}
