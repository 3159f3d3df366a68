//! `fit`, `explain` and `simplify` as a user runs them.

use serde_json::json;

use crate::desk::Desk;

pub fn desk() -> Desk {
    let desk = Desk::new();
    desk.put("example.tflite", include_bytes!("../../../../examples/patch_attention.tflite"));
    desk
}

#[test]
fn the_example_goes_from_several_cpu_ops_to_none() {
    let desk = desk();
    let before = desk.json("explain example.tflite --target litert-gpu --require-whole", 1);
    let report = desk.json("fit example.tflite --target litert-gpu,cpu --require-whole -o fitted.tflite", 0);
    assert_eq!((&report["before"]["cpu_ops"], &report["after"]["cpu_ops"]), (&before["cpu_ops"], &json!(0)));
    assert_eq!(desk.json("explain fitted.tflite --target litert-gpu", 0)["partitions"], 1);
    desk.output("verify example.tflite fitted.tflite --exact", 0);
    let kept = desk.output("fit example.tflite --target litert-gpu --keep UNPACK --require-whole -o kept.tflite", 1);
    assert!(kept.contains("On the CPU") && kept.contains("UNPACK #"), "{kept}");
}

#[test]
fn only_fit_pins_a_shape_unasked_and_it_says_so() {
    let desk = desk();
    assert!(
        desk.output("fit model.tflite --target litert-gpu -o fitted.tflite", 0)
            .contains("pinned to its stored shape, 1x3")
    );
    desk.refuses("run fitted.tflite --shape pixels=2x3", 2, "cannot");
    for command in ["fit model.tflite --target xnnpack", "simplify model.tflite"] {
        desk.output(&format!("{command} -o dynamic.tflite"), 0);
        desk.output("run dynamic.tflite --shape pixels=2x3 --shape offset=2x3", 0);
    }
}

#[test]
fn a_wrong_rule_is_named_and_the_model_is_still_right() {
    let desk = desk();
    desk.put(
        "bad.rules",
        "format 1\ndialect tflite\nsimplify exact swap \"Wrong.\"\n  match MUL(x, k)\n  when is_const(k)\n  into DIV(x, k)\n",
    );
    let report = desk.json("simplify model.tflite --rules bad.rules -o simple.tflite", 0);
    assert_eq!(report["dropped"][0]["name"], "swap");
    desk.output("verify model.tflite simple.tflite --exact", 0);
}

#[test]
fn a_rule_that_is_wrong_only_on_the_real_data_is_found_by_bisection() {
    let desk = desk();
    desk.put("bad.rules", "format 1\ndialect tflite\nsimplify exact cap \"Wrong for large values.\"\n  match MUL(x, k)\n  when uniform(k) == 2\n  into SELECT_V2(EQUAL(SUB(x, 5e6), 5e6), x, ADD(x, x))\n");
    let large = || crate::desk::floats([1, 3], &[1e7, 1.0, 2.0]);
    desk.put_arrays("large.npz", [("image:0", large()), ("offset", large())]);
    let report = desk.json("simplify model.tflite --rules bad.rules --inputs large.npz -o simple.tflite", 0);
    assert_eq!(report["dropped"][0]["name"], "cap");
    assert!(report["dropped"][0]["reason"].as_str().unwrap().starts_with("with it, output `sum` differs"));
    desk.output("verify model.tflite simple.tflite --inputs large.npz --exact", 0);
}

#[test]
fn each_mistake_gets_one_message_and_no_file() {
    let desk = desk();
    desk.put("short.tflite", &desk.get("example.tflite")[..900]);
    desk.put("empty.tflite", "");
    let cases = [
        ("short.tflite --target litert-gpu", "short.tflite"),
        ("empty.tflite --target litert-gpu", "empty"),
        ("model.tflite --target litert-gpo", "did you mean `litert-gpu`"),
        ("model.tflite --target xnnpack,xnnpack", "given twice"),
        ("model.tflite --target xnnpack --shape pixel=1x3", "did you mean `pixels`"),
        ("model.tflite --target xnnpack --shape pixels=1x4", "cannot"),
        ("model.tflite --target xnnpack --shape pixels=2x3 --shape offset=3x3", "do not broadcast"),
        ("model.tflite --target xnnpack --skip-rule fold-constant", "did you mean `fold-constants`"),
        ("model.tflite --target xnnpack --keep CONV*", "no op has a type or a name"),
        ("model.tflite --target xnnpack --max-runtime-version new", "not a runtime version"),
    ];
    for (arguments, message) in cases {
        desk.refuses(&format!("fit {arguments} -o fitted.tflite"), 2, message);
    }
    desk.refuses("fit model.tflite --target xnnpack -o model.tflite", 2, "input");
}

#[test]
fn the_bytes_depend_on_no_thread_count_and_a_second_fit_changes_none() {
    let desk = desk();
    let fit = |model: &str, threads: u8| {
        desk.output(&format!("fit {model} -t litert-gpu -o fitted-{threads} --threads {threads}"), 0);
        desk.get(&format!("fitted-{threads}"))
    };
    let once = fit("example.tflite", 1);
    assert!(once != desk.get("example.tflite") && once == fit("example.tflite", 7) && once == fit("fitted-1", 2));
}
