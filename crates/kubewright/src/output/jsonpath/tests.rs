//! The tests of the command line check `cases.json` against kubectl.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use super::{JsonPath, Result};

fn cases() -> Value {
    serde_json::from_str(include_str!("cases.json")).unwrap()
}

fn pairs(table: &str) -> Vec<(String, String)> {
    serde_json::from_value(cases()[table].take()).unwrap()
}

fn run(template: &str) -> Result<String> {
    JsonPath::parse(template, true)?.text(&cases()["object"])
}

#[test]
fn prints_what_kubectl_does() {
    for (template, text) in pairs("printed") {
        assert_eq!(run(&template), Ok(text), "{template}");
    }
}

#[test]
fn refuses_what_kubectl_does() {
    for (template, reason) in pairs("refused") {
        let error = run(&template).expect_err(&template);
        assert!(error.contains(&reason), "{template}: {error}");
    }
}

#[test]
fn whole_numbers_and_fractions_compare() {
    assert_eq!(run("{.boxes[?(@.size<5.0)].size} {.boxes[?(@.weight>1)].size}").unwrap(), "3 -2 3 -2");
}

// kubectl keeps every item here, having dropped the error of the index.
#[test]
fn an_index_that_is_not_there_does_not_pass_a_filter() {
    assert_eq!(run("{.boxes[?(@.tags[1])].name}").unwrap(), "red");
}

#[test]
fn a_missing_field_is_an_error_on_request_unless_some_value_has_it() {
    let strict = |template| JsonPath::parse(template, false).unwrap().text(&cases()["object"]);
    assert_eq!(strict("{.metadata.nmae}").unwrap_err(), "nmae is not found");
    assert_eq!(strict("{.boxes[*].limit}|{.empty[*].limit}|{.boxes[?(@.lid)].size}").unwrap(), "10 5||3");
}

#[test]
fn nesting_and_work_are_bounded() {
    for (template, reason) in [
        ("{range @}".repeat(100_000), "nested"),
        (format!("{{{}", "[?(".repeat(100_000)), "nested"),
        (format!("{{{}}}", "['.','.']".repeat(40)), "values"),
        ("{range ['.','.']}".repeat(30), "values"),
    ] {
        let error = run(&template).unwrap_err();
        assert!(error.contains(reason), "{error}");
    }
}

fn seeded() -> Config {
    Config { cases: 1000, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() }
}

fn near_misses() -> impl Strategy<Value = String> {
    let pieces = "{ } { } {range {end} . .. .* [ ] [*] [?( )] @ $ , : - 0 1 9223372036854775807 -9223372036854775808 \
                  ' \" \\ \\U \\x == < != .boxes .numbers .name .tags true ü";
    let piece = proptest::sample::select(pieces.split(' ').chain([" "]).collect::<Vec<_>>());
    proptest::collection::vec(piece, 0..12).prop_map(|pieces| format!("{{{}}}", pieces.concat()))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_template_gives_text_or_a_reason(template in prop_oneof![1 => any::<String>(), 9 => near_misses()]) {
        prop_assert_ne!(run(&template), Err(String::new()));
    }

    #[test]
    fn a_quoted_string_prints_as_itself(text: String) {
        prop_assert_eq!(run(&format!("{{{}}}", json!(text))), Ok(text));
    }

    #[test]
    fn a_range_visits_what_its_path_finds(start in -5..5, end in -5..6, stride in 1..4) {
        let path = format!(".numbers[{start}:{end}:{stride}]");
        let ranged = run(&format!("{{range {path}}}{{@}} {{end}}")).map(|text| text.trim_end().to_owned());
        prop_assert_eq!(ranged, run(&format!("{{{path}}}")));
    }
}
