//! Lists what a fit tries for some ops, from the events that the rewriter emits.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::mpsc::{Sender, channel};

use inseam_rewrite::trace::ATTEMPTS;
use serde::Serialize;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Event, Level, Metadata};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry};

use crate::checked::Job;
use crate::options::OpPattern;
use crate::{FitOptions, Model, Result};

/// One rewrite that was tried for an op.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Attempt {
    /// The op's place in the user's file.
    pub location: String,
    /// As `skip_rule` takes it, with the expansion in brackets if it has several.
    pub rewrite: String,
    /// The core op that it was tried on, if the op was lowered for it.
    pub core_op: Option<String>,
    /// `applied`, or why it was not taken.
    pub outcome: String,
}

/// In the order in which they were first made, for each op whose type, name or place matches `pattern`.
pub(crate) fn for_ops(model: &Model, options: &FitOptions, pattern: &str) -> Result<Vec<Attempt>> {
    let nodes = || model.module.graphs().flat_map(|(_, graph)| graph.nodes()).map(|(_, node)| node);
    let is_place = |place: &String| *place == pattern || place.split_once(' ').is_some_and(|(_, at)| at == pattern);
    let mut ops = Vec::from_iter(nodes().map(|node| node.location.to_string()).filter(is_place));
    if ops.is_empty() {
        let pattern = OpPattern::new(pattern, &model.module)?;
        ops.extend(nodes().filter(|node| pattern.matches(node)).map(|node| node.location.to_string()));
    }
    let (planner, (sender, events)) = (options.planner(model)?, channel());
    let job = Job::new(model, &options.rewrite, planner.targets)?;
    let collector = Collector { ops: ops.iter().cloned().collect(), sender };
    // While there is only one subscriber, `tracing` lets the first thread that meets an event switch it off for all,
    // even a thread that has none.
    let _second = Dispatch::new(NoSubscriber::default());
    let outcome = tracing::subscriber::with_default(Registry::default().with(collector), || job.fit(&planner))?;

    let undone = outcome.changes.dropped.into_iter().filter_map(|dropped| {
        let location = ops.iter().find(|op| dropped.location.trim_end_matches(" and others") == *op)?.clone();
        Some(Attempt { location, rewrite: dropped.name, core_op: None, outcome: dropped.reason })
    });
    let mut seen = BTreeSet::new();
    let mut attempts = Vec::from_iter(events.try_iter().chain(undone).filter(|attempt| seen.insert(attempt.clone())));
    attempts.sort_by_cached_key(|attempt| ops.iter().position(|op| *op == attempt.location));
    Ok(attempts)
}

struct Collector {
    ops: BTreeSet<String>,
    sender: Sender<Attempt>,
}

#[derive(Default)]
struct Fields {
    ops: Option<String>,
    rewrite: String,
    op: Option<String>,
    outcome: String,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "ops" => self.ops = Some(value.into()),
            "op" => self.op = Some(value.into()),
            "rewrite" => self.rewrite = value.into(),
            "outcome" => self.outcome = value.into(),
            _ => {}
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

impl Layer<Registry> for Collector {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, Registry>) -> bool {
        metadata.target() == ATTEMPTS && *metadata.level() <= Level::DEBUG
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, Registry>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        context.span(id).inspect(|span| span.extensions_mut().insert(fields));
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, Registry>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let around = || context.event_span(event)?.extensions().get::<Fields>()?.ops.clone();
        let Fields { ops, rewrite, op, outcome } = fields;
        for location in ops.or_else(around).unwrap_or_default().split(';').filter(|op| self.ops.contains(*op)) {
            let (rewrite, core_op, outcome) = (rewrite.clone(), op.clone(), outcome.clone());
            self.sender.send(Attempt { location: location.into(), rewrite, core_op, outcome }).ok();
        }
    }
}

pub(crate) fn list(f: &mut fmt::Formatter<'_>, attempts: &[Attempt]) -> fmt::Result {
    for of_one in attempts.chunk_by(|a, b| a.location == b.location) {
        write!(f, "\n\nTried for {}", of_one[0].location)?;
        for Attempt { rewrite, core_op, outcome, .. } in of_one {
            write!(f, "\n  {rewrite}")?;
            core_op.iter().try_for_each(|op| write!(f, " on {op}"))?;
            write!(f, ": {outcome}")?;
        }
    }
    Ok(())
}
