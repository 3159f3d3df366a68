//! What a fit spares itself, as the events of its checks show.

use std::sync::mpsc::{Sender, channel};

use inseam::{FitOptions, Fitted, RewriteOptions};
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Event};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry};

use crate::fitting::on;
use crate::listing;

struct Messages(Sender<String>);

impl Layer<Registry> for Messages {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, Registry>) {
        event.record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            (field.name() == "message").then(|| self.0.send(format!("{value:?}")));
        });
    }
}

fn fit_on_core_ml(text: &str) -> (Fitted, Vec<String>) {
    fit_with(text, on("ort-coreml"))
}

/// Also lists the events: `called` for a call of the original, `compared`, and `simulated` for a measurement on rungs.
fn fit_with(text: &str, options: FitOptions) -> (Fitted, Vec<String>) {
    let (model, (sender, messages)) = (listing::model(21, &text.replace(';', "\n")), channel());
    // With only one subscriber, a thread that has none would switch the events off for all.
    let _second = Dispatch::new(NoSubscriber::default());
    let fit = || inseam::fit(&model, &options.advice(false)).unwrap();
    let fitted = tracing::subscriber::with_default(Registry::default().with(Messages(sender)), fit);
    (fitted, messages.try_iter().collect())
}

#[test]
fn an_attempt_that_fails_its_first_call_gets_no_rungs_and_no_extra_calls() {
    let first_attempt = |gain: &str| {
        let (fitted, events) = fit_on_core_ml(&format!(
            "x : 64,64; a = Mul x 0.3; b = Mul a 0.7; q = QuantizeLinear b 1e-5 int16:0;\
             d = DequantizeLinear q 1e-5 int16:0; m = Mul d {gain}; y = Sin m; return y"
        ));
        let before_comparing = || events.iter().take_while(|event| *event != "compared");
        let calls = before_comparing().filter(|event| *event == "called").count();
        (fitted.changes.dropped.is_empty(), calls > 20, before_comparing().any(|event| event == "simulated"))
    };
    assert_eq!([first_attempt("1.5"), first_attempt("1e5")], [(true, true, true), (false, false, false)]);
}

#[test]
fn an_attempt_whose_new_kernels_the_model_would_amplify_is_never_compared() {
    let text = "x : 1,2,8; c = Conv x w2x2x3; m = Mul c 1e6; y = Sin m; return y";
    let (fitted, events) = fit_with(text, on("ort-nnapi").rewrite(RewriteOptions::new().keep("Mul")));
    assert!(fitted.changes.notes.iter().any(|note| note.contains("amplifies rounding")), "{fitted}");
    assert_eq!(events.iter().filter(|event| *event == "compared").count(), 1, "{events:?}");
}

#[test]
fn factors_that_help_no_rung_are_not_tried_on_fewer() {
    let (fitted, events) = fit_on_core_ml(
        "x : 1,16,4,4; q s z = DynamicQuantizeLinear x; w = Expand uint8:[90,120,255] [2,16,3,3];\
         m = ConvInteger q w z; c = Cast m to=1; f = Mul s 0.01; p = Mul c f; y = Sin p; return y",
    );
    let kinds = Vec::from_iter(fitted.after.hazards.iter().map(|hazard| &*hazard.kind));
    // As it was, with the stable form, with factors, and with both.
    let measurements = events.iter().filter(|event| *event == "simulated").count();
    assert_eq!((kinds, measurements), (vec!["amplification"], 4), "{fitted}");
}

#[test]
fn factors_that_no_range_could_serve_are_tried_on_smaller_inputs() {
    let (fitted, _) = fit_on_core_ml(
        "x : 8,16; u = MatMul x w16x16; t = Mul x u; a = Mul t u; r = Relu a; m = Mul r 3e4; y = Sin m; return y",
    );
    assert!(fitted.changes.rewrites.iter().any(|used| used.name == "carry-scale"), "{fitted}");
}
