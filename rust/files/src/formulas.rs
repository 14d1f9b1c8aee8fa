//! Telling which cells a spreadsheet would run as formulas.

use std::sync::LazyLock;

use regex::bytes::Regex;

const CALL: &str = r"[A-Za-z_][\w.]*\(";
const SHEET: &str = r"(?:(?:'[^']*'|(?:\[[^\]]*\])?[\w.]*)!)";
const REACHES_OUT: &str = "HYPERLINK|WEBSERVICE|IMPORT[A-Z]+|IMAGE|DDE|RTD|EXEC|REGISTER";

static FORMULA: LazyLock<Regex> = LazyLock::new(|| {
    let reference = format!(r"{SHEET}?\$?[A-Za-z]{{1,3}}\$?\d+");
    let operand = format!(r#"[-+(\s]*(?:\d+\.?\d*(?:[eE][-+]?\d+)?%?|{reference}|"[^"]*")[)\s]*"#);
    // After a leading +, - or @, any one of these makes a formula.
    let signs = [
        format!(r"(?:.*[-+*/&^=<>(,;])?[\s@]*{CALL}"), // -2+SUM(A1)
        format!(r".*\b(?i:{REACHES_OUT})\("),
        format!(r#".*\b(?i:{REACHES_OUT})\s+\(\s*(?:"|{reference}|{CALL})"#), // +WEBSERVICE ("x")
        format!(r"{SHEET}[$\w]+(?::[$\w]+)?\s*$"),                            // -[1]Sheet1!A1
        r".*\|[^!\n]*![^\s!]".into(),                                         // +cmd|' /C calc'!A0
        format!(r"{operand}(?:[-+*/&^=<>:]+{operand})+$"),                    // -1+A2
        r"\$?[A-Z]{1,3}\$?\d+$".into(), // @A1, but not the name @al1
        "=".into(),
    ];
    let (signs, equals) = (signs.join("|"), r"(?:=|\xEF\xBC\x9D)");
    pattern(&format!(
        r"^(?:{equals}\s*[^\s=]|==+[^\s=]|[-+]{reference}\s*$|[-+@](?:{signs}))"
    ))
});

static PHONE_NUMBER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\+\d{1,3}(?:[ .-]?\(?\d\)?){6,14}$"));

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?s-u){text}")).expect("the pattern is valid")
}

/// Whether a spreadsheet would run `cell`.
#[inline]
pub fn runs_as_formula(cell: &[u8]) -> bool {
    let mut rest = cell;
    loop {
        rest = match rest {
            [..=b' ', rest @ ..] | [0xC2, 0xA0, rest @ ..] | [0xEF, 0xBB, 0xBF, rest @ ..] => rest,
            [b'-' | b'+' | b'@' | b'=', ..] | [0xEF, 0xBC, 0x9D, ..] => break,
            _ => return false,
        };
    }
    // "item(s)" is prose, though it has the shape of a call.
    let text = String::from_utf8_lossy(rest).replace("(s)", "s");
    FORMULA.is_match(text.as_bytes()) && !PHONE_NUMBER.is_match(cell)
}
