use super::*;

fn place(lines: &str) -> Workplace {
    Workplace {
        dir: "/w".into(),
        repository: Some(("c1".into(), "/w".into())),
        script: Some(("/w/job.sh".into(), format!("#!/bin/sh\n#SBATCH {lines}\n"))),
        ..Workplace::default()
    }
}

fn request() -> Request {
    Request {
        script: Some("job.sh".into()),
        ..Request::default()
    }
}

#[test]
fn each_layer_beats_those_beneath_it() {
    let mut place = place("-t 3 -p 3 -A 3");
    let variables = ["TIMELIMIT", "PARTITION", "ACCOUNT", "QOS", "RESERVATION"];
    place.env = variables
        .map(|name| (format!("SBATCH_{name}"), "5".to_owned()))
        .into();
    let request = Request {
        flags: crate::options_of("-t 1"),
        overrides: crate::options_of("-t 2 -p 2"),
        defaults: crate::options_of("-t 4 -p 4 -A 4 -q 4"),
        ..request()
    };
    let job = request.resolve(&place).unwrap().job;
    let values = ["time", "partition", "account", "qos", "reservation"]
        .map(|name| job.option(name).unwrap());
    assert_eq!(values, ["1", "2", "3", "4", "5"]);
    assert!(job.env.is_empty());
}

#[test]
fn the_scripts_form_of_memory_is_kept() {
    let place = place("--mem-per-cpu=1G");
    let configured = Request {
        overrides: crate::options_of("--mem=8G"),
        ..request()
    }
    .resolve(&place)
    .unwrap();
    assert_eq!(
        configured.job.memory.unwrap().to_string(),
        "--mem-per-cpu=1G"
    );
    assert_eq!(configured.notes.len(), 1);
    let typed = Request {
        flags: crate::options_of("--mem=8G"),
        ..request()
    }
    .resolve(&place)
    .unwrap_err();
    assert!(
        typed.to_string().contains("give --mem-per-cpu instead"),
        "{typed}"
    );
}

#[test]
fn a_commit_or_an_edit_changes_the_key_and_keeps_the_family() {
    let identity =
        |request: Request, place: &Workplace| request.resolve(place).unwrap().job.identity;
    let first = identity(request(), &place("-t 1"));
    let committed = Workplace {
        repository: Some(("c2".into(), "/w".into())),
        ..place("-t 1")
    };
    for other in [
        identity(request(), &committed),
        identity(request(), &place("-t 2")),
    ] {
        assert_ne!(other.key, first.key);
        assert_eq!(other.family, first.family);
    }
    let with = |args: &[&str]| {
        identity(
            Request {
                args: args.iter().map(|&arg| arg.into()).collect(),
                ..request()
            },
            &place("-t 1"),
        )
    };
    assert_ne!(with(&["a b"]).key, with(&["a", "b"]).key);
    assert_ne!(with(&["a"]).family, first.family);
    let wider = identity(
        Request {
            flags: crate::options_of("-N2 -n8 --mem=1G"),
            ..request()
        },
        &place("-t 1"),
    );
    assert_eq!(
        (wider.key, wider.shape.unwrap()),
        (first.key, "N2n8".into())
    );
}
