//! Models that are slow to run, and so are proven equal where they can be.

use inseam_ir::{DType, Dim, Module, TensorType, ValueId};
use inseam_ops::Binary::*;
use inseam_ops::{Op, Reduction, Unary};
use inseam_verify::{Baseline, Deferred, Settings};

use crate::toy::{Builder, Toy, floats, graph};

const LONG: usize = 4200;

/// Spreads what `front` makes of a column over 70 MB, and takes the greatest of each column of that.
fn slow(batch: Dim, front: impl FnOnce(&mut Builder, ValueId) -> ValueId) -> Module {
    Module::new(graph(&[TensorType::new(DType::F32, [batch, LONG.into(), 1.into()])], |b, x| {
        let (column, row) = (front(b, x[0]), b.weights(&[LONG], 1.0));
        let square = b.binary(Mul, column, row);
        b.op(Op::Reduce { kind: Reduction::Max, axes: vec![1], keep_dims: false }, &[square])
    }))
}

fn deferred(original: &Module) -> (Baseline, Deferred) {
    let (first, deferred) = Baseline::record_lazily(original, &Toy, &Settings::default()).unwrap();
    assert_eq!(first.call_count(), 1);
    (first, deferred.unwrap())
}

fn tripled(b: &mut Builder, x: ValueId) -> ValueId {
    b.with(Mul, x, 3.0)
}

#[test]
fn reshapes_and_folded_constants_leave_the_proof_whole_and_other_changes_do_not() {
    let original = slow(1.into(), tripled);
    let (first, deferred) = deferred(&original);
    let is_proven = |candidate: Module| deferred.prove(&first, (&original, &Toy), (&candidate, &Toy)).is_some();
    assert!(is_proven(slow(1.into(), |b, x| {
        let (flat, one) = (b.op(Op::Reshape(vec![LONG.into()]), &[x]), b.weights(&[], 0.0));
        let three = b.with(Add, one, 3.0);
        let product = b.binary(Mul, three, flat);
        b.op(Op::Reshape(vec![1.into(), LONG.into(), 1.into()]), &[product])
    })));
    assert!(!is_proven(slow(1.into(), |b, x| b.with(Mul, x, 3.0000003))));
    assert!(!is_proven(slow(1.into(), |b, x| b.with(Add, x, 3.0))));
    let mut renamed = original.clone();
    let output = renamed.main().outputs()[0];
    renamed[inseam_ir::GraphId::MAIN].value_mut(output).name = "other".into();
    assert!(!is_proven(renamed));
}

#[test]
fn a_proof_must_hold_at_other_lengths_than_those_of_the_first_call() {
    let original = slow(Dim::Unknown, tripled);
    let (first, deferred) = deferred(&original);
    let is_proven = |candidate: &Module| deferred.prove(&first, (&original, &Toy), (candidate, &Toy)).is_some();
    let mut for_one_batch = slow(1.into(), |b, x| {
        let same = b.op(Op::Reshape(vec![1.into(), LONG.into(), 1.into()]), &[x]);
        tripled(b, same)
    });
    let (graph, input) = (&mut for_one_batch[inseam_ir::GraphId::MAIN], original.main().inputs()[0]);
    graph.value_mut(input).ty = original.main()[input].ty.clone();
    assert!(is_proven(&original) && !is_proven(&for_one_batch));
}

#[test]
fn the_deferred_calls_are_the_usual_ones() {
    let original = slow(1.into(), |b, x| b.unary(Unary::Abs, x));
    let (first, deferred) = deferred(&original);
    let all = deferred.record(&first, &original, &Toy, &Settings::default()).unwrap();
    // Only the third call goes past 1.
    let bounded = slow(1.into(), |b, x| {
        let size = b.unary(Unary::Abs, x);
        b.with(Min, size, 1.0)
    });
    assert!(all.call_count() == 3 && first.compare(&bounded, &Toy).is_same());
    assert!(all.compare(&bounded, &Toy).mismatch.unwrap().to_string().contains("in call 3"));
}

#[test]
fn nothing_is_deferred_for_a_quick_model_or_if_every_bit_counts() {
    let (quick, exact) = (
        Module::new(graph(&[floats(&[64])], |b, x| tripled(b, x[0]))),
        Settings { exact: true, ..Settings::default() },
    );
    for (module, settings) in [(quick, Settings::default()), (slow(1.into(), tripled), exact)] {
        let (baseline, deferred) = Baseline::record_lazily(&module, &Toy, &settings).unwrap();
        assert!(baseline.call_count() == 3 && deferred.is_none());
    }
}
