use super::*;

const FILE: &str = r#"LPGROUPS { MODELNET_GRP { repetitions="12"; nw-lp="4"; modelnet_fattree="4"; fattree_switch="3"; } }
PARAMS { modelnet_order=("fattree"); num_levels="3"; switch_count="12"; switch_radix="8"; }"#;

fn read(text: &str) -> Result<Config, Error> {
    Config::new(&parse_codes(text)?, &[])
}

/// The first of a repeated key wins, so these take the place of the file's own.
fn with_params(params: &str) -> String {
    FILE.replace("PARAMS {", &format!("PARAMS {{ {params}"))
}

#[test]
fn defaults_are_those_of_codes() {
    let config = read(FILE).unwrap();
    let wires = Wires {
        bandwidth: 5.0,
        router_delay_ns: 50.0,
        link_delay_ns: 0.0,
        chunk_bytes: 512,
        switch_window: 4096,
        terminal_window: 4096,
    };
    assert_eq!(
        (&config.wires, &config.routing, config.notes()),
        (&wires, &Routing::Adaptive, &[][..])
    );
    assert_eq!(
        (
            config.nics.bandwidth,
            config.nics.admission_ns,
            config.end_ns
        ),
        (5.0, 10.0, 100_000.0)
    );
}

#[test]
fn the_older_form_gives_rails_and_their_choice() {
    let text = r#"MODELNET_GRP { repetitions="12"; server="8"; modelnet_fattree="4"; fattree_switch="4"; }
        PARAMS { num_levels="3"; switch_count="12,12,8"; switch_radix="8"; terminal_radix="2"; rail_routing="random"; }"#;
    let Config { graph, nics, .. } = read(text).unwrap();
    assert_eq!((graph.rails, nics.queues, nics.servers_per_leaf), (2, 2, 8));
    assert_eq!(
        (nics.rail_choice, nics.rail_choice_above),
        (RailChoice::Random, 0)
    );
}

#[test]
fn a_group_may_have_any_name_and_an_annotation_picks_its_parameters() {
    let text = with_params(r#"router_delay="1"; router_delay@fast="2"; router_delay@other="3";"#);
    let config = read(
        &text
            .replace("MODELNET_GRP", "nodes")
            .replace("modelnet_fattree", "modelnet_fattree@fast"),
    )
    .unwrap();
    assert_eq!(
        (config.wires.router_delay_ns, config.nics.servers_per_leaf),
        (2.0, 4)
    );
}

#[test]
fn what_is_ignored_is_remarked_on() {
    let config = read(&with_params(
        r#"roting="static"; switch_radix="8"; terminal_radix="2"; soft_delay="9"; routing_folder="t";"#,
    ))
    .unwrap();
    let notes: Vec<_> = config
        .notes()
        .iter()
        .map(|note| (note.message.as_str(), note.hint.as_deref()))
        .collect();
    let want = [
        (
            "`roting` is not a setting, and is ignored",
            Some("did you mean `routing`?"),
        ),
        ("`switch_radix` is repeated, and the first one counts", None),
        (
            "`terminal_radix` is ignored, as in CODES; set `num_rails` for more rails",
            None,
        ),
        (
            "the tables of `routing_folder` are not used, because `routing` is not `static`",
            None,
        ),
    ];
    assert_eq!(notes, want);
}

#[test]
fn a_refusal_gives_the_rule_the_place_and_what_works() {
    for (params, rule, hint) in [
        (
            r#"switch_count="14";"#,
            "must be a multiple of 4",
            "`switch_count` 12 (48 terminals) or 16 (64 terminals)",
        ),
        (
            r#"switch_count="36";"#,
            "at most 8 pods",
            "`switch_count` 32 (128 terminals)",
        ),
        (
            r#"switch_count="12"; ft_type="1";"#,
            "needs 4 or 8 pods",
            "`switch_count` 16 (64 terminals)",
        ),
        (
            r#"switch_count="12"; num_levels="2";"#,
            "at most 8 leaves",
            "`switch_count` 8 (32 terminals)",
        ),
        (r#"switch_radix="7";"#, "must be even", "6 and 8"),
        (
            r#"tapering="2";"#,
            "must divide `switch_radix`",
            "`tapering` 1.667 or 3",
        ),
        (r#"num_levels="1";"#, "must be one of 2, 3", ""),
        (
            r#"vc_size="256";"#,
            "less than the `chunk_size` of 512",
            "512 or more",
        ),
        (
            r#"num_injection_queues="2";"#,
            "each queue needs a rail",
            "set it to 1",
        ),
        (
            r#"routing="statc";"#,
            "must be one of adaptive, static",
            "`static`",
        ),
        (
            r#"rail_select="adaptiv";"#,
            "must be one of dedicated",
            "`adaptive`",
        ),
        (r#"link_bandwidth="12,5";"#, "must be a number", ""),
        (r#"router_delay="nan";"#, "must be a number", ""),
        (r#"packet_size="4k";"#, "must be a whole number", ""),
        (r#"modelnet_order=("torus");"#, "no other network", ""),
        (r#"failed=("S_1_3");"#, "has no `S_1_3`", "S_1_12 to S_1_23"),
        (r#"slowed=("H_1=2");"#, "needs a factor", "half speed"),
    ] {
        let text = with_params(params);
        let error = read(&text).unwrap_err();
        assert!(
            error.message.contains(rule) && error.hint.as_deref().unwrap_or("").contains(hint),
            "{error:?}"
        );
        assert_eq!(
            &text[error.span.unwrap()],
            params.split(';').next().unwrap()
        );
    }
}

#[test]
fn counts_that_contradict_the_shape_are_refused() {
    for (key, right) in [
        ("repetitions", 12),
        ("modelnet_fattree", 4),
        ("fattree_switch", 3),
    ] {
        let error = read(&FILE.replace(&format!("{key}=\"{right}\""), &format!("{key}=\"13\"")))
            .unwrap_err();
        assert_eq!(error.hint, Some(format!("set it to {right}")));
    }
}

#[test]
fn no_rail_is_left_dark() {
    let two_rails = |params: &str| {
        read(
            &with_params(&format!("num_rails=\"2\"; {params}"))
                .replace("switch=\"3\"", "switch=\"6\""),
        )
    };
    assert_eq!(two_rails("").unwrap().nics.queues, 2);
    assert!(
        two_rails("num_injection_queues=\"1\";")
            .unwrap_err()
            .message
            .contains("would carry nothing")
    );
}

#[test]
fn a_number_of_terminals_picks_the_smallest_tree() {
    for (terminals, levels, leaves) in [("30", 2, 8), ("33", 3, 12), ("128", 3, 32)] {
        let graph = Config::new(
            &[
                Entry::text("switch_radix", "8"),
                Entry::text("terminals", terminals),
            ],
            &[],
        )
        .unwrap()
        .graph;
        assert_eq!((graph.levels().len(), graph.leaves), (levels, leaves));
    }
}

#[test]
fn a_new_shape_drops_the_counts_of_the_old_one() {
    let config = Config::new(
        &parse_codes(FILE).unwrap(),
        &[
            Entry::text("tapering", "3"),
            Entry::text("switch_count", "8"),
        ],
    )
    .unwrap();
    assert_eq!((config.terminals(), config.nics.servers_per_leaf), (48, 6));
}
