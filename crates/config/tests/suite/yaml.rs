//! Reading and writing YAML.

use kubewright_config::yaml::{self, MAX_BYTES, MAX_DEPTH, MAX_NODES};
use proptest::prelude::*;
use serde_json::{Value, json};

fn read(text: &str) -> Value {
    yaml::from_slice(text.as_bytes()).unwrap()
}

#[test]
fn scalars_mean_what_they_mean_to_kubernetes() {
    for (text, value) in [
        ("[yes, No, on, OFF, y, 'yes', yEs]", json!([true, false, true, false, true, "yes", "yEs"])),
        ("[0644, 0o17, 0x1F, 0b11, 1_000, -5, +5, 09]", json!([420, 15, 31, 3, 1000, -5, 5, 9])),
        (
            "[1.30, 1e3, .5, 1.34.1, 1:30, 2030-01-01, -a, +inf]",
            json!([1.3, 1000, 0.5, "1.34.1", "1:30", "2030-01-01", "-a", "+inf"]),
        ),
        ("[~, null, '', !!str 5, !!int '5']", json!([null, null, "", "5", 5])),
        ("{1: a, on: b, c: , d: 1, d: 2}", json!({"1": "a", "true": "b", "c": null, "d": 2})),
        ("{\n\t\"a\":\"\\/\\ud83d\\ude00\"\n}", json!({"a": "/\u{1f600}"})),
        ("a: |\r\n  x\r\n  y\r\n", json!({"a": "x\ny\n"})),
        ("# nothing\n", Value::Null),
    ] {
        assert_eq!(read(text), value, "{text}");
    }
}

#[test]
fn written_keys_win_over_merged_ones_and_earlier_merges_over_later() {
    let value = read("a: &a {p: 1, q: 1}\nb: &b {q: 2, r: 2}\nc: {p: 3, <<: [*a, *b]}");
    assert_eq!(value["c"], json!({"p": 3, "q": 1, "r": 2}));
}

#[test]
fn bad_input_is_refused_with_its_line() {
    let laughs: String = (1..60).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    for (text, message) in [
        ("a: 1\nb: 'c\n".to_owned(), "line 2: not valid YAML"),
        ("a: 1\nb: *c\n".to_owned(), "line 2: not valid YAML"),
        ("a: &a\n  b: *a\n".to_owned(), "line 2: an alias stands inside its own anchor"),
        ("a: {{ name }}\n".to_owned(), "line 1: the key on line 1 is a list or a mapping"),
        ("a: !vault secret\n".to_owned(), "line 1: YAML tags are not supported"),
        ("a: 1\n\0b: 2\n".to_owned(), "line 2: this is neither UTF-8 nor UTF-16"),
        ("a: 1\n---\nb: 2\n".to_owned(), "line 3: a second document"),
        ("a".repeat(MAX_BYTES + 1), "larger than the limit of 4 MiB"),
        (nested(MAX_DEPTH + 1), "deeper than the limit of 100"),
        (nested(100_000), "deeper than the limit of 100"),
        ("- ".repeat(100_000), "deeper than the limit of 100"),
        (format!("- &a {}\n- [*a]", nested(MAX_DEPTH - 1)), "line 2: the nesting is deeper"),
        ("- a\n".repeat(MAX_NODES), "more keys and values than the limit"),
        (format!("a0: &a0 x\n{laughs}"), "more keys and values than the limit"),
        (format!("[&a {}{}]", "x".repeat(5_000), ", *a".repeat(1_000)), "more text than the limit"),
    ] {
        let error = yaml::from_slice(text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    assert_eq!(yaml::from_slice(b"a: 1\n# caf\xe9\n").unwrap_err().line, Some(2));
    assert!(read(&nested(MAX_DEPTH)).is_array());
}

#[test]
fn output_has_the_style_of_kubeadms_files() {
    let value = json!({
        "strings": ["--a=b: c", "yes", "1e3", "", "-", "*", "a b", "10.0.0.1:6443", "::1", "12:30", "a\tb"],
        "block": {"clip": "a\n\nb\n", "strip": " a\nb"},
        "empty": [{}, [], null],
        "nested": [{"b": [[1, 2]], "a": true}],
    });
    let expected = r#"block:
  clip: |
    a

    b
  strip: |2-
     a
    b
empty:
- {}
- []
- null
nested:
- a: true
  b:
  - - 1
    - 2
strings:
- '--a=b: c'
- "yes"
- "1e3"
- ""
- '-'
- '*'
- a b
- 10.0.0.1:6443
- ::1
- "12:30"
- "a\tb"
"#;
    assert_eq!(yaml::to_string(&value), expected);
}

#[test]
fn odd_keys_read_back() {
    let value = json!([{"k".repeat(2_000): {"a": ["b\nc"]}, "<<": {"a": 1}, "": "<<", "a\nb": 1}]);
    assert_eq!(read(&yaml::to_string(&value)), value);
}

fn text() -> impl Strategy<Value = String> {
    prop_oneof![
        r#"[-?:,\[\]{}#&*!|>'"%@`<=~ \n\t\r\\a0.\u{0}\u{85}\u{a0}\u{2028}\u{feff}]{0,5}"#,
        r"[a #:\n-]{0,8}",
        r"[-+]?[0-9._exob:]{1,5}|y|No|null|---|\.\.\.|<<",
        any::<String>(),
    ]
}

pub fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        6 => text().prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
        1 => any::<Option<bool>>().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 5, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1_000, ..crate::seeded() })]

    #[test]
    fn any_value_reads_back_from_yaml_and_from_json(value in value()) {
        prop_assert_eq!(&read(&yaml::to_string(&value)), &value);
        prop_assert_eq!(&read(&value.to_string()), &value);
    }

    #[test]
    fn whatever_is_read_can_be_written(pieces in prop::collection::vec(text(), 0..8)) {
        for value in yaml::from_slice_all(pieces.concat().as_bytes()).unwrap_or_default() {
            prop_assert_eq!(read(&yaml::to_string(&value)), value);
        }
    }
}

#[test]
fn a_no_break_space_from_a_web_page_is_pointed_out() {
    let error = yaml::from_slice("a:\u{a0}1\nb: 2\n".as_bytes()).unwrap_err();
    assert!(error.message.ends_with("line 1 has a no-break space"), "{error}");
}
