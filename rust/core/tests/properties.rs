//! The fuzzers' checks, on seeded texts: good replies with a few pieces swapped, added or cut.

mod checks;

use fastrand::Rng;

const MARKUP: &str = "<row_1>|</row_1>|<row_2>|</row_2>|<row_10>|</row_10>|<row_012>|<row_0>|\
    < ROW-2 x>|</ row2>|<row_1|<row_2147483648>|<a>|</a>|<A b>|</a >|<a/>|<Ask>|</Ask>|\
    <a\u{17F}\u{212A}>|<a.rather-long_name>|</a.rather-long_name>|<|>|/|&|&amp;|&lt;|&apos;| |\n|\
    \u{B}|\u{2003}|é|x|a value that is longer than one window of sixty-four bytes, by some way";

const JSON: &str = r#"{|}|[|]|,|:|"|\|"row"|"\u0072ow"|"results"|"a"|"a\n"|"\ud83d\ude00"|"\ud83d"|0|1|2|12|1.0|-|e|.5|true|null|/*|*/|//| |```|é|"&quot;"|{"row":1}"#;

fn tagged(rng: &mut Rng) -> Vec<String> {
    let (tags, gap) = (rng.usize(..=3), *rng.choice(&["", "\n", "\n  "]).unwrap());
    let mut pieces = Vec::new();
    for row in 1..=rng.usize(..14) {
        pieces.push(format!("<row_{row}>{gap}"));
        for tag in &["a", "Ask", "a.rather-long_name"][..tags] {
            let value = "v".repeat(rng.usize(..9).pow(2));
            pieces.extend([format!("<{tag}>"), value, format!("</{tag}>{gap}")]);
        }
        pieces.push(format!("</row_{row}>{gap}"));
    }
    pieces
}

fn items(rng: &mut Rng) -> Vec<String> {
    let values = [
        "\"x\"",
        "\"\\\"\"",
        "7",
        "-1.5e3",
        "true",
        "null",
        "[1]",
        "{\"row\":3}",
    ];
    let key = *rng
        .choice(&["\"a\"", "\"a key of more than 16 bytes\""])
        .unwrap();
    let (kinds, comma) = (rng.usize(1..=8), *rng.choice(&[",", ",\n "]).unwrap());
    let mut pieces = vec!["[".to_owned()];
    for row in 1..=rng.usize(1..14) {
        let (row, value) = (row.to_string(), values[rng.usize(..kinds)]);
        let item = [
            "{", "\"row\"", ":", &row, comma, key, ":", value, "}", comma,
        ];
        pieces.extend(item.map(String::from));
    }
    *pieces.last_mut().unwrap() = "]".into();
    pieces
}

fn for_damaged(good: fn(&mut Rng) -> Vec<String>, noise: &str, check: fn(&[u8])) {
    let noise: Vec<_> = noise.split('|').collect();
    for seed in 0..1500 {
        let mut rng = Rng::with_seed(seed);
        let mut pieces = good(&mut rng);
        for _ in 0..rng.usize(..4).pow(2) {
            let at = rng.usize(..=pieces.len());
            let replaced = at..pieces.len().min(at + rng.usize(..2));
            pieces.splice(replaced, rng.choice(&noise).map(|piece| piece.to_string()));
        }
        let text = pieces.concat().into_bytes();
        check(&text);
        check(&text[..rng.usize(..=text.len())]);
    }
}

#[test]
fn rows_follow_the_naive_rules() {
    for_damaged(tagged, MARKUP, checks::rows);
}

#[test]
fn tags_follow_the_naive_rules() {
    for_damaged(tagged, MARKUP, checks::tags);
}

#[test]
fn items_land_on_the_rows_they_name() {
    for_damaged(items, JSON, checks::results);
}

#[test]
fn careful_readers_hold_for_any_text() {
    let lines = |rng: &mut Rng| {
        (1..rng.usize(1..9))
            .map(|row| format!("{row} a\n"))
            .collect()
    };
    let noise = "**|1|.|)|\n|\r|```|Q2:|<a id=3>|</a>|</think>|<think>|&#39;|<![CDATA[|]]>|,200|é| |\
        \u{2028}|\u{85}|<eos>|[/THINK]|a: |.000|, x?| - |１|e\u{301}";
    for_damaged(lines, noise, checks::careful);
    for_damaged(tagged, MARKUP, checks::careful);
    for_damaged(items, &format!("{JSON}|'|True|a|\n"), checks::careful);
}

#[test]
fn json_agrees_with_serde() {
    for_damaged(items, JSON, checks::json);
}

#[test]
fn numbers_agree_with_the_standard_library() {
    let digits = "0|1|9|00|9007199254740993|9223372036854775807|.|e|E|-|+|308| ";
    for_damaged(|_| vec!["1".into()], digits, checks::json);
}
