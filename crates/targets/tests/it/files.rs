use inseam_targets::{Precision, Target, TargetError};

use crate::toy::{BASE, extension, load, target};

fn error(body: &str) -> String {
    load(&[("mine.toml", &extension(body))]).unwrap_err().to_string()
}

#[test]
fn faults_are_named_with_their_file_and_line() {
    for (body, line, cause) in [
        ("precison = 'fp16'", 3, "unknown field `precison`"),
        ("precision = 'fp8'", 3, "unknown variant `fp8`"),
        ("[[accept]]\nops = ['ADD']\nmax_rnk = 4", 5, "unknown field `max_rnk`"),
        ("[[accept]]\nops = [\n'ADD',\n'POOLS']", 6, "unknown op `POOLS`; did you mean `POOL`?"),
        ("[[accept]]\nmax_rank = 4", 3, "needs `ops`"),
        ("[[accept]]\nops = ['ADD']\ntypes = ['flaot32']", 5, "unknown type `flaot32`; did you mean `float32`?"),
        ("[[accept]]\nops = ['ADD']\noperand_ranks = { first = [1] }", 5, "`first` is no operand position"),
        ("[[accept]]\nops = ['POOL']\nattrs = { strides = [1] }", 5, "no attribute `strides`; did you mean `stride`?"),
        ("[[accept]]\nops = ['POOL']\nattrs = { stride = ['two'] }", 5, "has values such as 1, not \"two\""),
        ("[all_ops]\nops = ['ADD']", 3, "belong in an `[[accept]]` table"),
        ("[[refuse]]\nwhen = 'true'", 3, "`reason` is missing"),
        ("[[refuse]]\nreason = 'no'\nwhen = 'rnk(x) > 1'", 5, "unknown function `rnk`"),
        ("[[refuse]]\nreason = 'no'\nwhen = 'rank(x)'", 5, "expected condition, found number"),
        ("[[refuse]]\nops = ['ADD']\nreason = 'no'\nwhen = 'stride > 1'", 6, "unknown name `stride`"),
        ("[[refuse]]\nreason = 'no'\nwhen = \"producer(x) == 'SUMS'\"", 5, "unknown op `SUMS`"),
        ("[[refuse]]\nreason = 'rank {rank(x)'", 4, "has no `}`"),
        ("define = ['wide(t) = rank(u) > 4']", 3, "unknown name `u`"),
        ("without = ['gone']", 3, "no inherited form is named `gone`"),
        ("[[cost.device]]\nmacs_per_us = 0", 4, "a rate must be above 0"),
        ("[cost]\nlaunch = nan", 4, "a time must be finite"),
        ("dialect = 'other'", 3, "the target is for other models, not for toy"),
    ] {
        let message = error(body);
        assert!(message.starts_with(&format!("mine.toml:{line}: ")) && message.contains(cause), "{body}: {message}");
    }
}

#[test]
fn a_later_format_is_named_before_its_unknown_keys() {
    let message = load(&[("new", "novelty = 1\nformat = 2")]).unwrap_err().to_string();
    assert_eq!(message, "new:2: the file has format 2, and this inseam reads format 1; use a newer inseam");
}

#[test]
fn incomplete_files_are_refused() {
    for (text, cause) in [
        ("", "starts with `format = 1`"),
        ("format = 1", "`dialect` is missing"),
        ("format = 1\ndialect = 'toy'", "one `[[cost.device]]` must give"),
    ] {
        assert!(load(&[("mine", text)]).unwrap_err().to_string().contains(cause), "{text}");
    }
    assert_eq!(Target::load("gone", &|_| None).unwrap_err(), TargetError::NotFound("gone".into()));
}

#[test]
fn windows_files_load_and_keep_their_line_numbers() {
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(load(&[("mine", &windows(BASE))]).unwrap().description(), "A toy");
    assert!(load(&[("mine", &windows(&extension("\nnovelty = 1")))]).unwrap_err().to_string().starts_with("mine:4: "));
}

#[test]
fn a_file_inherits_what_it_does_not_state_from_a_file_beside_it() {
    let parent =
        extension("precision = 'fp16'\nquantized_in_floats = true\nstatic_shapes = true\n[all_ops]\nmax_rank = 4");
    let child = "format = 1\nextends = 'parent.toml'\nstatic_shapes = false";
    let beside = std::path::Path::new("folder").join("parent.toml");
    let child = load(&[("folder/child.toml", child), (beside.to_str().unwrap(), &parent)]).unwrap();
    assert_eq!((child.name(), child.dialect()), ("child", "toy"));
    assert!(child.computes_quantized_in_floats());
    assert!(child.to_string().contains("fp16, also for quantized and dynamic-range ops"));
    assert_eq!((child.precision(), child.max_rank(), child.needs_static_shapes()), (Precision::Fp16, Some(4), false));
}

#[test]
fn a_missing_or_circular_base_is_an_error() {
    let extending = |base: &str| format!("format = 1\nextends = '{base}'");
    let missing = load(&[("a", &extending("b"))]).unwrap_err();
    assert_eq!(missing.to_string(), "a:2: cannot find `b` to extend");
    let circular = load(&[("a", &extending("b")), ("b", &extending("a"))]).unwrap_err();
    assert_eq!(circular.to_string(), "b:2: targets extend each other without end: a → b → a");
}

#[test]
fn the_description_groups_ops_and_lists_forms() {
    let text = target(
        "[all_ops]\nmax_rank = 4\n[[accept]]\nops = ['SUM', 'ADD']\nconstant = [1]\n[[accept]]\nops = ['POOL']
         [[miscomputed]]\nops = ['SUM']\nwhen = 'rank(x) == 1'\nreason = 'flat sums are wrong'",
    )
    .to_string();
    assert!(text.starts_with("mine: A toy\n"), "{text}");
    assert!(text.contains("  rank at most 4\n\nOps\n  ADD, SUM\n      operand 1: constant\n  POOL\n"), "{text}");
    assert!(text.ends_with("computed wrongly\n  SUM: flat sums are wrong\n      when rank(x) == 1\n"), "{text}");
}
