//! A group's `expect`, the limit on steps, and secrets in messages.

use crate::sandbox::{Sandbox, run_workflow};

#[test]
fn an_expect_that_was_never_evaluated_is_an_unmeasured_row() {
    let workflow = |group: &str, inner: &str| {
        format!(
            "
steps:
  a: {{expect: [true]}}
  g:
    {group}
    steps: {{inner: {{{inner} uses: exec, with: {{argv: [echo, 50], parse: json}}}}}}
    outputs: {{rate: '${{{{ steps.inner.outputs.json }}}}'}}
    expect: [{{name: rate, value: '${{{{ outputs.rate }}}}', at_least: 40}}]"
        )
    };
    let never = "steps.a.status == 'fail'";
    for (group, inner, flags, row, code) in [
        ("", "", &[][..], "pass", 0),
        ("", "if: false,", &[], "unsupported", 3),
        (
            "",
            &format!("after: a, when: \"{never}\","),
            &[],
            "unsupported",
            3,
        ),
        ("if: false", "", &[], "skipped", 0),
        (
            &format!("after: a\n    when: {never}"),
            "",
            &[],
            "skipped",
            0,
        ),
        ("", "", &["--only", "a"], "skipped", 0),
    ] {
        let (_, ran) = run_workflow(&workflow(group, inner), flags);
        assert_eq!(ran.exited(code).step("g")["checks"][0]["status"], row);
    }
    Sandbox::with_workflow(&workflow("", "if: false,"))
        .flow(&["plan", "w.yaml"])
        .says("had nothing to judge");
}

#[test]
fn a_for_each_that_only_the_run_can_count_is_held_to_the_limit() {
    let body = "
steps:
  n: {uses: exec, with: {script: echo 2000, parse: json}}
  a:
    for_each: ${{ range(steps.n.outputs.json) }}
    steps:
      b: {for_each: '${{ range(steps.n.outputs.json) }}', expect: [true]}";
    let (_, ran) = run_workflow(body, &[]);
    let ran = ran.exited(4);
    assert_eq!(ran.step("a[9]/b")["reason"], "too_many_steps");
    assert!(ran.json()["steps"].as_array().unwrap().len() < 25_000);
}

#[test]
fn one_long_inner_list_is_not_taken_for_all() {
    let body = "
steps:
  n: {uses: exec, with: {script: echo 1100, parse: json}}
  a:
    for_each: ${{ range(steps.n.outputs.json) }}
    steps:
      b: {for_each: '${{ range(1000 if item == 0 else 1) }}', expect: [true]}";
    run_workflow(body, &[]).1.exited(0);
}

#[test]
fn no_part_of_a_long_secret_is_left_where_a_message_cuts_it() {
    let secret = "q\"zj7".repeat(20);
    let body = "
inputs: {token: {type: string, secret: true}}
steps:
  say: {uses: exec, with: {argv: [printf, '%s', '${{ inputs.token }}']}, expect: ['outputs.stdout == \"\"']}
  gate: {after: say, requires: 'steps.say.outputs.stdout == \"\"', expect: [true]}";
    let (sandbox, ran) = run_workflow(body, &["--set", &format!("token={secret}")]);
    let ran = ran.exited(1);
    let seen = ran.stdout + &ran.stderr + &sandbox.stored();
    assert!(!seen.contains("zj7"), "{seen}");
}
