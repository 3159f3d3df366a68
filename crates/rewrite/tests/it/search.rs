//! What the search finds, what it prefers, and what it tells of its attempts.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Once;

use inseam_ir::DType::F32;
use inseam_ir::Exactness;
use tracing::field::Field;
use tracing::{Event, Metadata, Subscriber, span};

use crate::net::{Net, device, ops};

#[test]
fn an_accepted_op_gets_no_offer_and_a_hopeless_one_stays() {
    assert!(Net::unary("Cos", &[4]).offers(&device(&["Cos"], "")).is_empty());
    assert!(Net::unary("Cos", &[4]).legalized(&device(&["Add", "Mul"], "")).is_none());
}

#[test]
fn the_ops_of_an_expansion_are_expanded_in_turn() {
    let net = Net::unary("Ceil", &[4]);
    assert_eq!(ops(&net.legalized(&device(&["Floor", "Neg"], "")).unwrap()), "Neg Floor Neg");
    assert_eq!(ops(&net.legalized(&device(&["Floor", "Mul"], "")).unwrap()), "Mul Floor Mul");
}

#[test]
fn the_reshapes_between_expanded_neighbours_cancel() {
    let (mut net, shape) = (Net::unary("Exp", &[2, 3, 2, 3, 2]), [2, 3, 2, 3, 2]);
    net.op("Sin", &[net.graph.outputs()[0]], F32, &shape);
    let target = device(&["Exp", "Sin"], "max_rank = 4\n[[accept]]\nops = ['Reshape']");
    assert_eq!(ops(&net.legalized(&target).unwrap()), "Reshape Exp Sin Reshape");
}

#[test]
fn the_cheapest_accepted_result_wins() {
    let ops_without = |op: &str| {
        let more = format!("[[refuse]]\nops = ['{op}']\nreason = 'no'");
        ops(&Net::unary("LeakyRelu", &[4]).legalized(&device(&["PRelu", "Max", "Min", "Mul", "Add"], &more)).unwrap())
    };
    assert_eq!(ops_without("Sin"), "PRelu");
    assert_eq!(ops_without("PRelu"), "Max Min Mul Add");
}

#[test]
fn a_miscomputed_op_is_never_part_of_a_result() {
    let target = device(&["Floor", "Neg", "Mul"], "[[miscomputed]]\nops = ['Neg']\nreason = 'wrong'");
    assert_eq!(ops(&Net::unary("Ceil", &[4]).legalized(&target).unwrap()), "Mul Floor Mul");
}

#[test]
fn the_settings_limit_the_expansions() {
    let (target, cosine) = (device(&["Sin", "Mul", "Add"], ""), || Net::unary("Cos", &[4]));
    assert_eq!(cosine().offers(&target)[0].exactness, Exactness::Rounding);
    assert!(Net { exactness: Exactness::Exact, ..cosine() }.legalized(&target).is_none());
    assert!(Net { skipped: vec!["expand-op".into()], ..cosine() }.legalized(&target).is_none());
}

type Fields = BTreeMap<&'static str, String>;

thread_local!(static EVENTS: RefCell<Vec<Fields>> = const { RefCell::new(Vec::new()) });

/// Keeps each thread's attempts apart, since tests run side by side.
struct Recorder;

impl Subscriber for Recorder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "inseam::attempt"
    }

    fn event(&self, event: &Event<'_>) {
        let mut fields = Fields::new();
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            fields.insert(field.name(), format!("{value:?}").trim_matches('"').into());
        });
        EVENTS.with_borrow_mut(|events| events.push(fields));
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// What became of one expansion of the graph's own op.
fn outcome(net: Net, accepted: &[&str], expansion: &str) -> Option<String> {
    static LISTENING: Once = Once::new();
    LISTENING.call_once(|| {
        tracing::subscriber::set_global_default(Recorder).unwrap();
        tracing::callsite::rebuild_interest_cache();
    });
    net.offers(&device(accepted, ""));
    let rewrite = format!("expand-op ({expansion})");
    let event = EVENTS.take().into_iter().find(|event| event["rewrite"] == rewrite && event["depth"] == "0")?;
    assert!(event["op"].ends_with(" of float32[4]"), "{event:?}");
    Some(event["outcome"].clone())
}

#[test]
fn each_attempt_is_told_with_its_outcome() {
    let (cosine, enough) = (|| Net::unary("Cos", &[4]), ["Sin", "Mul", "Add"]);
    assert_eq!(outcome(cosine(), &enough, "cosine-by-sine").unwrap(), "taken");
    assert_eq!(
        outcome(cosine(), &enough[1..], "cosine-by-sine").unwrap(),
        "result still refused by the target: Sin: the device does not have this op"
    );
    let exact = Net { exactness: Exactness::Exact, ..cosine() };
    assert!(outcome(exact, &enough, "cosine-by-sine").unwrap().starts_with("not allowed: it is rounding"));
    assert_eq!(
        outcome(Net::unary("Round", &[4]), &enough, "round_by_adding").unwrap(),
        "declined: it needs proof that the operand is below 3 million"
    );
    assert_eq!(outcome(cosine(), &enough, "round_by_adding"), None);
}
