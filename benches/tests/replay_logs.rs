//! `replay` on logs as servers, databases and spreadsheets write them.

use std::io::Write;
use std::process::{Command, Output};

use flate2::{Compression, write::GzEncoder};
use serde_json::Value;

/// With room for all, one request in three hits: 300 of 800 bytes, and 2 of 10 in cost.
const TABLE: &str = "/a,300,2\n/b,200,6\n/a,300,2\n";
const HEADER: &str = "url,bytes,ms\n";
const BY_NUMBER: &str = "--key 1 --weight 2 --cost 3";
const BY_NAME: &str = "--key url --weight bytes --cost ms";

fn run(contents: impl AsRef<[u8]>, arguments: &str) -> Output {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(contents.as_ref()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_cache-bench"));
    command.arg("replay").arg(file.path()).args(arguments.split_whitespace()).output().unwrap()
}

fn cell(contents: impl AsRef<[u8]>, arguments: &str) -> Value {
    let output = run(contents, &format!("{arguments} --capacity 1MiB --json"));
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["cells"][0].take()
}

fn assert_reads(contents: impl AsRef<[u8]>, arguments: &str) {
    let cell = cell(&contents, arguments);
    for cache in ["ours", "ours_no_cost", "moka", "quick_cache", "lru", "gdsf"] {
        let percent = |measure: &str| cell[measure][cache].as_f64().unwrap().round();
        let percents = ["hit_percent", "byte_hit_percent", "cost_saved_percent"].map(percent);
        assert_eq!(
            percents,
            [33.0, 38.0, 20.0],
            "{:?}",
            String::from_utf8_lossy(contents.as_ref())
        );
    }
}

fn assert_fails(contents: impl AsRef<[u8]>, arguments: &str, cause: &str) {
    let output = run(contents, arguments);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && message.contains(cause), "{arguments}: {message}");
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn any_separator_and_line_ending_is_read_with_a_header_or_without() {
    for (separator, ending) in
        [(",", "\n"), ("\t", "\r\n"), (";", "\r"), ("  ", "\n\n"), (", ", "\n")]
    {
        let styled = |text: &str| text.replace(',', separator).replace('\n', ending);
        assert_reads(styled(TABLE), BY_NUMBER);
        assert_reads(styled(&[HEADER, TABLE].concat()), BY_NUMBER);
        assert_reads(styled(&[HEADER, TABLE].concat()), BY_NAME);
    }
}

#[test]
fn a_spreadsheet_may_add_a_title_quotes_and_empty_rows() {
    let saved = "\u{feff}Requests of May,,\n,,\nURL,Bytes,ms\n\"/a,\"\"x\"\"\",300.0,2\n,,\n\
                 \"/b\nc\",200,6\nURL,Bytes,ms\n\"/a,\"\"x\"\"\",\"300\",2e0\n";
    assert_reads(saved, BY_NAME);
}

#[test]
fn a_title_is_passed_over_when_fields_go_by_number_too() {
    for title in ["Requests of May,,\n,,\n", "sep=,\n", "# Exported: 2020-01-14\n# By: us\n"] {
        let text = [title, HEADER, TABLE].concat();
        assert_reads(&text, BY_NUMBER);
        assert_eq!(cell(&text, "--key 1")["requests"], 3);
    }
    assert_eq!(cell("a\nb\na\n", "--key 1")["requests"], 3);
    assert_fails(
        "url\n/a\n/b,1,1\n/c,1,1\n",
        BY_NUMBER,
        "in row 2: the weight, field 2, is missing",
    );
}

#[test]
fn a_decimal_comma_is_read_where_it_cannot_set_off_thousands() {
    assert_reads("/a;300,0;0,5\n/b;200;1,50\n/a;300;0,5\n", BY_NUMBER);
}

#[test]
fn a_header_over_keys_alone_is_found_or_can_be_declared() {
    assert_eq!(cell([HEADER, TABLE].concat(), "--key 1")["requests"], 3);
    assert_eq!(cell("a,x\nb,y\na,z\n", "--key 1")["requests"], 3);
    assert_eq!(cell("a,x\nb,y\na,z\n", "--key 1 --header")["requests"], 2);
    assert_eq!(cell("a,x\n1,y\na,z\n", "--key 1 --header=false")["requests"], 3);
    assert_eq!(cell("a,bc\nab,c\na,bc\n", "--key 1,2")["distinct_keys"], 2);
}

#[test]
fn an_access_log_keeps_its_fields_whatever_the_request_and_may_have_no_size() {
    let log = r#"h1 - - [01/Jul/1995:00:00:01 -0400] "GET /a,b c HTTP/1.0" 304 - "-" "x (y, z)" 0.002
                 h2 - - [01/Jul/1995:00:00:02 -0400] "GET /b" 200 200 "-" "x" 0.006
                 h3 - - [01/Jul/1995:00:00:03 -0400] "GET /a,b c HTTP/1.1" 200 300 "-" "x" 0.002"#;
    assert_reads(log, "--key 7 --weight 10 --cost -1");
}

#[test]
fn every_member_of_a_gzip_file_is_read_and_a_cut_one_is_refused() {
    assert_reads([gzip(HEADER), gzip(TABLE)].concat(), BY_NAME);
    let whole = gzip(TABLE);
    assert_fails(&whole[..whole.len() - 3], BY_NUMBER, "the gzip data is truncated");
}

#[test]
fn a_bad_field_is_named_with_its_line() {
    for (text, cause) in [
        ("a,1,1\r\n\r\nb,1\r\n", "line 3: the cost, field 3, is missing"),
        ("a 1 1\n\nb big 1\n", "line 3: the weight, field 2, is `big`"),
        ("a,x,1\nb,1,1\n", "line 1: the weight, field 2, is `x`"),
        ("a,1,1\nb,-5,1\n", "line 2: the weight, field 2, is `-5`"),
        ("a,1,1\nb,1,NaN\n", "line 2: the cost, field 3, is `NaN`"),
        ("a;1;1\nb;1,234;1\n", "line 2: the weight, field 2, is `1,234`"),
        ("a,1,1\n,1,1\n", "line 2: the key is empty"),
    ] {
        assert_fails(text, BY_NUMBER, cause);
    }
}

#[test]
fn options_that_cannot_work_are_explained() {
    let table = [HEADER, TABLE].concat();
    assert_fails(&table, "--key path", "no header has `path`: found url, bytes, ms");
    assert_fails(&table, "--key 0", "numbered from 1");
    assert_fails(&table, "--weight 2", "--key");
    assert_fails(&table, "--key 1 --weight 2 --only optimal", "no weights");
    assert_fails(&table, "--key 1 --capacity lots", "invalid value 'lots'");
}

#[test]
fn keys_that_hardly_repeat_get_a_warning() {
    let log: String = (0..100).map(|second| format!("{second} /page\n")).collect();
    let warning = |arguments| String::from_utf8(run(&log, arguments).stderr).unwrap();
    assert!(warning("--only lru").contains("almost no key repeats"));
    assert!(warning("--only lru").contains("--key"));
    assert_eq!(warning("--only lru --key 2"), "");
}

#[test]
fn each_measure_has_a_table_and_capacities_follow_the_weights() {
    let text = String::from_utf8(run(TABLE, &format!("{BY_NUMBER} --only gdsf")).stdout).unwrap();
    for (title, last) in [("Hit ratio", 33.33), ("Bytes hit", 37.5), ("Cost saved", 20.0)] {
        let table = text.split(title).nth(1).unwrap().replace(' ', "");
        assert!(table.contains(&format!("|3|2|500|{last:.2}|")), "{text}");
    }
}
