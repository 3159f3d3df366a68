//! The simplifications that dynamic shapes and ONNX call for, where they fire and where they must not.

use inseam::{Model, RewriteClass, SimplifyOptions};
use inseam_ir::{Dim, Module};
use inseam_onnx::Onnx;
use inseam_rewrite::{Rewriter, Settings};
use inseam_rules::RuleSet;
use inseam_verify::Baseline;

use crate::listing::{model, module, ops};

/// What the built-in rewrites leave, without any rule. It is compared with `n`, `m` and `k` at different lengths.
#[track_caller]
fn simplified(text: &str) -> String {
    let (original, dialect, rules) = (module(17, text), Onnx::at(17), RuleSet::default());
    let (mut result, mut rewriter) = (original.clone(), Rewriter::new(Settings::new(dialect, &rules)));
    inseam_rewrite::simplify(&mut rewriter, &mut result);
    assert!(rewriter.journal.dropped.is_empty() && rewriter.journal.notes.is_empty(), "{:?}", rewriter.journal);
    result.validate().unwrap();
    for lengths in [[3, 5, 7], [4, 1, 2]] {
        let length = |dim: &Dim| match (dim.fixed(), "nmk".find(&dim.to_string())) {
            (Some(length), _) => length as usize,
            (_, name) => lengths[name.unwrap_or(0)],
        };
        let inputs = original.main().inputs().iter().map(|&input| &original.main()[input]);
        let shapes =
            inputs.map(|input| (input.name.to_string(), input.ty.dims().iter().map(length).collect())).collect();
        let settings = inseam_verify::Settings { shapes, ..Default::default() };
        assert_eq!(Baseline::record(&original, dialect, &settings).unwrap().compare(&result, dialect).mismatch, None);
    }
    ops(&result)
}

fn reread(model: &Model) -> Module {
    inseam_onnx::read(model.to_bytes().unwrap().into(), &mut |_| unreachable!("there is no external data")).unwrap()
}

#[test]
fn equal_shapes_are_taken_once() {
    let both = |other: &str| {
        simplified(&format!(
            "x : n,m
             y : {other}
             t = Tanh y
             a = Shape x
             b = Shape t
             c = Expand w1 a
             d = Expand 0.5 b
             return c d"
        ))
    };
    assert_eq!(both("n,m"), "Shape Expand Expand");
    assert_eq!(both("n,k"), "Tanh Shape Shape Expand Expand");
}

#[test]
fn lengths_are_rebuilt_from_the_nearest_list() {
    let padded = |amount: &str| {
        simplified(&format!(
            "x : n,m
             s = Shape x
             n = Gather s 0
             m = Gather s 1
             more = {amount}
             one = Unsqueeze more [0]
             list = Concat [0] one [0,0] axis=0
             pairs = Reshape list [-1,2]
             turned = Transpose pairs perm=[1,0]
             pads = Reshape turned [-1]
             y = Pad x pads
             return y"
        ))
    };
    assert_eq!(padded("Mul m 2"), "Shape Gather Mul Pad");
    assert_eq!(padded("Mul m n"), "Shape Gather Gather Mul Mul Pad");
}

#[test]
fn a_slice_of_a_dynamic_axis_is_not_taken_for_its_bounds() {
    let text = "x : m,2
        cut = Slice x [0] [4] [0]
        s = Shape cut
        y = Expand 0.5 s
        return y";
    assert_eq!(simplified(text), "Slice Shape Expand");
    assert_eq!(simplified(&text.replace("m,2", "6,m")), "Slice Shape Expand");
    assert_eq!(simplified(&text.replace("[4]", "[max]")), "Shape Expand");
}

#[test]
fn a_shape_stays_computed_where_an_open_length_could_not_be_told() {
    let flattened = |rows: &str| {
        simplified(&format!(
            "x : n,m,4
             {rows}
             s = Shape rows
             first = Slice s [0] [1]
             second = Slice s [1] [2]
             rest = Mul second [4]
             shape = Concat first rest axis=0
             y = Reshape rows shape
             return y"
        ))
    };
    assert_eq!(flattened("rows = Tanh x"), "Tanh Flatten");
    let kept = "top = ReduceMax x axes=[1,2] keepdims=0\n is = Greater top 0.9\n rows = Compress x is axis=0";
    assert!(flattened(kept).contains("Shape"));
}

#[test]
fn movement_composes_whatever_the_lengths() {
    let moved = |steps: &str| simplified(&format!("x : n,m,6\n {steps}\n z = Tanh y\n return z"));
    let there_and_back = "a = Reshape x [0,0,2,3]
        b = Transpose a perm=[0,2,1,3]
        c = Unsqueeze b [0]
        d = Transpose c perm=[0,1,3,2,4]
        e = Squeeze d [0]
        y = Reshape e [0,0,6]";
    assert_eq!(moved(there_and_back), "Tanh");
    assert_eq!(moved("a = Unsqueeze x [0]\n y = Unsqueeze a [2]"), "Unsqueeze Tanh");
    // The last position of a dynamic axis is no constant.
    assert_eq!(moved("a = Transpose x perm=[1,0,2]\n y = Gather a -1 axis=0"), "Transpose Gather Tanh");
    assert_eq!(moved("a = Transpose x perm=[2,0,1]\n b = Relu a\n y = Transpose b perm=[1,2,0]"), "Relu Tanh");
}

#[test]
fn a_broadcast_goes_only_where_its_reader_makes_it_anyway() {
    let summed = |other: &str| {
        simplified(&format!(
            "x : n,m
             row : m
             other : {other}
             s = Shape x
             wide = Expand row s
             y = Add wide other
             return y"
        ))
    };
    assert_eq!(summed("n,m"), "Add");
    assert_eq!(summed("1,m"), "Shape Expand Add");
}

#[test]
fn a_reshape_is_skipped_unless_the_next_copies_its_lengths() {
    let twice = |second: &str| {
        simplified(&format!(
            "x : n,m,k
             y : k,m,n
             s = Shape y
             turned = Reshape x s
             own = Shape x
             mixed = Gather own [1,0,2]
             z = Reshape turned {second}
             return z"
        ))
    };
    assert_eq!(twice("mixed"), "Shape Gather Reshape");
    assert_eq!(twice("[0,0,-1,1]"), "Shape Reshape Reshape");
}

#[test]
fn slices_become_a_split_if_they_share_out_an_axis() {
    let halves = |start: i64| {
        simplified(&format!(
            "x : n,6
             a = Slice x [0] [3] [1]
             b = Slice x [{start}] [{}] [1]
             y = Mul a b
             return y",
            start + 3
        ))
    };
    assert_eq!(halves(3), "Split Mul");
    assert_eq!(halves(2), "Slice Slice Mul");
}

#[test]
fn rows_are_merged_where_products_gain_their_biases() {
    let layers = |dims: &str, middle: &str| {
        simplified(&format!(
            "x : {dims}
             a = MatMul x w4x4
             b = Add w4 a
             c = {middle}
             d = MatMul c w4x8
             e = Add d w1x1x8
             f = Tanh e
             g = MatMul f w8x2
             y = Add g w2
             return y"
        ))
    };
    assert_eq!(layers("n,3,4", "Softmax b axis=2"), "Reshape Gemm Softmax Gemm Tanh Gemm Reshape");
    assert_eq!(layers("2,3,4", "LayerNormalization b w4"), "Reshape Gemm LayerNormalization Gemm Tanh Gemm Reshape");
    for (dims, middle) in [("n,3,4", "Softmax b axis=1"), ("n,3,4", "Mul b w3x1"), ("n,m,4", "Relu b")] {
        assert!(!layers(dims, middle).contains("Gemm"));
    }
}

#[test]
fn infinities_fold_only_on_the_way_to_finite_values() {
    let bounded = |op: &str| simplified(&format!("x : n\n a = Log 0.0\n b = {op} a 2.0\n y = Add x b\n return y"));
    assert_eq!(bounded("Max"), "Add");
    assert_eq!(bounded("Mul"), "Log Mul Add");
}

#[test]
fn a_large_constant_folds_on_the_way_to_a_small_one() {
    let table = "x : n,1; h = MatMul w64x2 w2x512; r = Relu h";
    let with = |rest: &str| simplified(&format!("{table}; {rest}").replace(';', "\n"));
    assert_eq!(with("b = MatMul r w512x2; f = Reshape b [128]; y = Add x f; return y"), "Add");
    // What else needs the large one keeps it.
    assert_eq!(
        with("b = MatMul w1x64 r; y = Add x b; z = MatMul y w512x512; o = Mul r r; return z o")
            .matches("MatMul")
            .count(),
        2
    );
    assert_eq!(with("b = Sin r; f = Reshape b [32768]; y = Add x f; return y"), "MatMul Relu Sin Reshape Add");
    assert_eq!(with("l = Log r; b = ReduceSum l [0]; y = Add x b; return y"), "MatMul Relu Log ReduceSum Add");
}

#[test]
fn an_idle_op_goes_although_the_rank_is_unknown() {
    let after = |op: &str| simplified(&format!("x : n,1\n a = Squeeze x\n b = {op} a\n y = Tanh b\n return y"));
    assert_eq!(after("Identity"), "Squeeze Tanh");
    assert_eq!(after("Transpose"), "Squeeze Transpose Tanh");
}

#[test]
fn bodies_learn_what_they_capture() {
    let branching = |weights: &str| {
        simplified(&format!(
            "x : n,20
             flag : bool 1
             unused = Exp x
             y = If flag @1 @2 x {weights} unused
             return y
             ---
             x : *
             w : *
             unused : *
             t = Transpose w
             y = MatMul x t
             return y
             ---
             x : *
             w : *
             unused : *
             t = Neg w
             u = Transpose t
             y = MatMul x u
             return y"
        ))
    };
    assert_eq!(branching("w2x20"), "If MatMul MatMul");
    // Both would need their own copy of these.
    assert_eq!(branching("w20x20"), "If Transpose MatMul Neg Transpose MatMul");
}

#[test]
fn a_branch_knows_its_own_condition() {
    let nested = |inner: &str| {
        let ends = "x : n\n flag : bool 1\n other : bool 1";
        simplified(&format!(
            "{ends}\n y = If flag @1 @2 x flag other\n return y
             --- {ends}\n y = If {inner} @3 @4 x\n return y
             --- {ends}\n y = Exp x\n return y
             --- x : n\n y = Tanh x\n return y
             --- x : n\n y = Neg x\n return y"
        ))
    };
    assert_eq!(nested("flag"), "If Tanh Exp");
    assert_eq!(nested("other").matches("If").count(), 2);
}

#[test]
fn what_leads_to_a_nan_gets_exact_rewrites_only() {
    let text = "x : 2,4
        a = Mul x 0.3
        b = Mul a 0.7
        zero = Sub b b
        phase = Div zero zero
        c = Add phase x
        d = Mul c 0.3
        y = Mul d 0.7
        return y";
    let result = inseam::simplify(&model(17, text), &SimplifyOptions::new()).unwrap();
    assert_eq!(ops(&reread(&result.model)), "Mul Mul Sub Div Add Mul");
    let check = result.changes.verification.as_ref().unwrap();
    assert!(
        check.same && check.caveats.is_empty() && result.changes.warnings[0].contains("Div #3 gives NaN"),
        "{result}"
    );

    let sound = inseam::simplify(&model(17, &text.replace("Div", "Add")), &SimplifyOptions::new()).unwrap();
    assert_eq!(ops(&reread(&sound.model)), "Mul Sub Add Add Mul");
    let infinite = text.replace("Div zero zero", "Div 1.0 zero");
    let infinite = inseam::simplify(&model(17, &infinite), &SimplifyOptions::new()).unwrap();
    assert!(infinite.changes.rewrites.iter().all(|rewrite| rewrite.class == RewriteClass::Exact), "{infinite}");
}

#[test]
fn what_leads_to_a_nan_keeps_its_kernels() {
    let text = "x : 1,2,4
        a = Conv x w2x2x1
        zero = Sub a a
        phase = Div zero zero
        y = Conv phase w2x2x3
        return y";
    let on_cpu = |text: &str| {
        let options = inseam::FitOptions::new(inseam::Target::open("ort-nnapi").unwrap()).advice(false);
        Vec::from_iter(inseam::fit(&model(17, text), &options).unwrap().after.on_cpu.into_iter().map(|op| op.name))
    };
    assert_eq!(on_cpu(text), ["a"]);
    assert!(on_cpu(&text.replace("Div", "Add")).is_empty());
}

#[test]
fn the_file_holds_equal_constants_once_and_declares_computed_shapes() {
    let text = "x : n,m,4
        s = Shape x
        turned = Gather s [1,0,2]
        a = Reshape x turned
        b = Mul a w4
        c = Add b w4
        y = Sub c w1x4
        return y";
    let written = reread(&model(17, text));
    let values = || written.main().values().map(|(_, value)| value);
    assert_eq!(values().filter(|value| value.constant().is_some() && value.ty.dtype().is_float()).count(), 2);
    let declared = |name: &str| values().find(|value| &*value.name == name).unwrap().ty.to_string();
    assert_eq!([declared("a"), declared("b")], ["float32[?, ?, 4]", "float32[*]"]);
}

#[test]
fn the_file_declares_the_results_of_ops_that_onnx_itself_does_not_know() {
    let written = reread(&model(17, "x : 2,4\n a = com.microsoft.Gelu x\n b = Relu a\n y = Neg b\n return y"));
    let declared = |name: &str| written.main().values().find(|(_, value)| &*value.name == name).unwrap().1.ty.clone();
    assert_eq!([declared("a"), declared("b")].map(|ty| ty.to_string()), ["float32[2, 4]", "float32[*]"]);
}

#[test]
fn an_average_of_nothing_is_no_reason_to_hold_back() {
    let warnings = |start: usize| {
        let text = format!(
            "x : 2,n
            a = Mul x 0.3
            b = Mul a 0.7
            tail = Slice b [{start}] [max] [1]
            y = ReduceMean tail axes=[1]
            return y"
        );
        let result = inseam::simplify(&model(17, &text), &SimplifyOptions::new()).unwrap();
        assert_eq!(ops(&reread(&result.model)), "Mul Slice ReduceMean");
        assert!(result.changes.notes.is_empty() && result.changes.verification.unwrap().same);
        result.changes.warnings
    };
    assert_eq!(warnings(40), [""; 0], "a longer axis leaves something to average");
    // Runtimes differ on such a mean, so the comparison ends at its operand.
    assert!(warnings(4000)[0].contains("the mean of nothing"));
}
