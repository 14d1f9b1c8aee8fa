//! The fuzzers' checks, on seeded texts: good ones with a few pieces swapped, added or cut.

mod checks;

use fastrand::Rng;

const JSON: &str =
    r#"{|}|[|]|,|:|"|\|\\|\"|\n|\u00e9|\ud83d\ude00|\ud83d|"a"|"b"|1|-|e|.5|null|NaN|//| |é|&lt;"#;
const LINES: [&str; 5] = [
    r#"{|"a"|:|[|{"b":"x\n"}|,|{"b":|"|\"q\" and more than thirty-two bytes to the next \\|"}|]|,"b":|"{\"a\": 1}"|}"#,
    r#"{"a":"|\\|\\|\"|\t|a long run of bytes that crosses a block, and then some|\\|\"|\u00e9|\/|"|}"#,
    r#"{"custom_id":|"a"|,"response":{"body":{"choices":[|{"message":{"content":"|<think>|é|</think>|x"}}|]}}|}"#,
    r#"{"key":1,"request":{"contents":[{"parts":[{"text":"|<row_1>\n|é|\n</row_1>|"}]}]}|,"status":|"é"|}"#,
    r#"[|{"row":1,"a":|"é\n"|}|,|{"row":3,"a":|{"b":["x"]}|}|]"#,
];

fn for_damaged(good: &[&str], noise: &str, check: fn(&[u8])) {
    let noise: Vec<_> = noise.split('|').collect();
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let mut pieces = Vec::new();
        for _ in 0..rng.usize(1..5) {
            pieces.extend(rng.choice(good).unwrap().split('|'));
            pieces.push(noise[rng.usize(..2)]);
        }
        for _ in 0..rng.usize(..4).pow(2) {
            let at = rng.usize(..=pieces.len());
            let replaced = at..pieces.len().min(at + rng.usize(..2));
            pieces.splice(replaced, rng.choice(&noise).copied());
        }
        let text = [&rng.u16(..).to_le_bytes(), pieces.concat().as_bytes()].concat();
        check(&text[2..]);
        check(&text[..rng.usize(..=text.len())]);
    }
}

#[test]
fn lines_agree_with_serde() {
    for_damaged(
        &LINES,
        &format!("\n|\r\n|\r|\u{FEFF}|\t|{JSON}"),
        checks::lines,
    );
}

#[test]
fn csv_does_not_depend_on_its_blocks() {
    let rows = [
        "a|,|b",
        "\"|a|\"\"|\n|b|\"|,|é|,",
        "\"a\"|é|\"|a cell that is nearly too long|\"",
    ];
    for_damaged(&rows, "\n|\r\n|\r|\"|\"\"|,|é| |```|a", checks::csv);
}

#[test]
fn columns_are_valid_and_agree_with_serde() {
    let tagged =
        "<row_1>|<a>|é&amp;|</a>|<b>|12|</b>|</row_1>|<row_3>|<d>true</d><e>X</e>|</row_3>";
    for_damaged(
        &[&LINES[..], &[tagged]].concat(),
        &format!("\0|\0|<|>|{JSON}"),
        checks::columns,
    );
}

#[test]
fn stray_bytes_read_the_same_in_any_blocks() {
    checks::csv(&[b"AA\"", &[0xAB; 125][..], b"\r", &b"a\r".repeat(20)].concat());
    // 75 bytes are read six at a time, so the mark starts a block.
    checks::documents(format!("{:6}\u{FEFF}{:66}", "", "{}").as_bytes());
}

#[test]
fn documents_agree_with_serde() {
    let array = r#"[|{"a":"|}\"{|"}|,|{"b":[{"a":"\\"}]}|]"#;
    for_damaged(
        &[array, LINES[0], LINES[1]],
        &format!("\n| |{JSON}"),
        checks::documents,
    );
}

#[test]
fn blocks_and_threads_change_no_row() {
    let replies = [
        r#"{"custom_id":"a","a":|1|,"response":{"body":{"choices":[|{"message":{"content":"|<row_1>é</row_1>|<row_2>=1+A1</row_2>|"}}|,{"text":"x"}|]}}}"#,
        r#"{"modelInput":{"messages":"|1 a\n|2 b\\n|"},"a":|"x"|,"modelOutput":{"stopReason":"max_tokens","output":{"message":{"content":[|{"toolUse":{"input":{"row":1}}}|]}}}}"#,
        "|\"|<row_1>|a\n|</row_1>|\"|,|b",
    ];
    let noise = format!("\n|\r\n|{JSON}");
    for_damaged(
        &[&replies[..], &LINES[2..4]].concat(),
        &noise,
        checks::reparse,
    );
}

#[test]
fn a_damaged_parquet_file_is_an_error() {
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        checks::parquet(&Vec::from_iter((0..rng.usize(..12)).map(|_| rng.u8(..))));
    }
}

#[test]
fn what_is_proved_to_fit_does() {
    let answer = r#"{|"a"|:|"é"|,"b":|[|1|,|null|]|}"#;
    for_damaged(&[answer], &format!(" ||{JSON}|7|\"x\""), checks::fits);
}
