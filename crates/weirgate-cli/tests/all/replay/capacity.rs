//! `replay` with a capacity.

use super::*;

/// A hog sends 30 a second for a minute, and a quiet client one.
fn flood() -> String {
    let second = |second| gets("192.0.2.1", [second; 30]) + &gets("192.0.2.2", [second]);
    (0..60).map(second).collect()
}

#[test]
fn a_capacity_over_time_sheds_the_hog_and_not_the_quiet_client() {
    let report = of_log("--capacity 10/1s", &flood());
    let rule = &report["rules"][0];
    assert_eq!(
        [&rule["clients_affected"], &rule["top_clients"][0]["client"]],
        [&json!(1), &json!("192.0.2.1")]
    );
    assert_eq!(rule["shed"], report["refused"]);
    let allowed = report["allowed"].as_u64().unwrap();
    assert!((540..=620).contains(&allowed) && rule["delayed"].as_u64() > Some(0), "{rule}");

    let text = run("--capacity 10/1s log", &[("log", flood().as_bytes())]).out;
    assert_contains!(text, "its capacity would delay");
    assert_eq!(of_log("--capacity 100/1s", &flood())["refused"], 0);
}

#[test]
fn other_limits_are_tried_beside_a_rule_with_only_a_capacity() {
    let rules =
        "[[rule]]\nname = 'site'\ncapacity = '1000/1s'\n[[rule]]\nname = 'each'\nlimit = '20/1s'";
    let report = with_rules(rules, &flood());
    assert_eq!([&report["refused"], &report["rules"][0]["peaks"]], [&json!(600), &json!([])]);
    assert!(report["rules"][1]["peaks"][0]["candidates"].as_array().unwrap().len() > 1);
}

#[test]
fn what_a_log_cannot_show_of_a_capacity_is_said() {
    for capacity in ["auto", "8 at once"] {
        let report =
            with_rules(&format!("[[rule]]\nname = 'site'\ncapacity = '{capacity}'"), &flood());
        assert_contains!(
            warnings(&report),
            &format!("the capacity {capacity}, which was left out")
        );
        assert_eq!(report["refused"], 0);
    }
}
