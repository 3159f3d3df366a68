//! The ways to write a core op in terms of others. None knows of a target or a format: the search tries them all.

mod arithmetic;
mod by_rule;
mod declined;
mod expander;
mod fourier;
mod indexing;
mod isolated;
mod matmul;
mod movement;
mod narrow;
mod nudged;
mod pool;
mod quantized;
mod rank;
mod reduce;
mod resize;
mod scatter;
mod signed;
mod split;
mod tables;
#[cfg(test)]
mod tests;
mod window;

use std::sync::LazyLock;

use inseam_ir::Exactness;
use inseam_rules::Rule;

pub(super) use self::declined::{Built, Declined};
pub(super) use self::expander::Limits;
pub(super) use self::indexing::FLATTEN_GATHER;
pub(super) use self::isolated::IsolatedOp;
pub(super) use self::tables::{TABLE_FORMS, with_table};
use crate::Settings;

/// What every file of expansions uses.
mod prelude {
    pub(super) use super::declined::Declined::OtherOp;
    pub(super) use super::declined::{Built, OrDecline, is_for, needs};
    pub(super) use super::expander::{Expander, aligned, count, resized};
}

#[derive(Clone, Copy)]
pub(crate) struct Expansion<'a> {
    pub name: &'a str,
    /// The built-in rewrite under which users know it.
    pub mechanism: &'static str,
    pub shapes: Shapes,
    /// `build` is tried with each `cx.variant` below this.
    pub variants: usize,
    pub build: Builder<'a>,
}

/// Appends an expansion and returns its result, or says why not. It checks the op before it allocates.
#[derive(Clone, Copy)]
pub(crate) enum Builder<'a> {
    Function(fn(&mut expander::Expander<'_>) -> Built),
    Rule(&'a Rule),
}

impl Builder<'_> {
    fn run(self, cx: &mut expander::Expander<'_>) -> Built {
        match self {
            Builder::Function(build) => build(cx),
            Builder::Rule(rule) => by_rule::build(cx, rule),
        }
    }
}

/// The shapes on which an expansion is tried.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shapes {
    Static,
    /// It never asks for a length.
    Any,
}

/// Lists a file's expansions under their mechanism and their shapes. `name * 3` has three variants.
macro_rules! table {
    ($($mechanism:ident on $shapes:ident: $($build:ident $(* $variants:expr)?),+;)+) => {
        pub(super) const ALL: &[super::Expansion<'static>] = &[$($(super::Expansion {
            name: stringify!($build),
            mechanism: crate::legalize::$mechanism,
            shapes: super::Shapes::$shapes,
            variants: 1 $(- 1 + $variants)?,
            build: super::Builder::Function($build),
        },)+)+];
    };
}
use table;

/// Among equally good results, the earlier expansion wins.
pub(super) fn expansions() -> &'static [Expansion<'static>] {
    static ALL: LazyLock<Vec<Expansion<'static>>> = LazyLock::new(|| {
        [
            rank::ALL,
            movement::ALL,
            indexing::ALL,
            scatter::ALL,
            narrow::ALL,
            &Vec::from_iter(by_rule::expansions(&by_rule::BUILT_IN)),
            arithmetic::ALL,
            reduce::ALL,
            matmul::ALL,
            fourier::ALL,
            window::ALL,
            pool::ALL,
            resize::ALL,
            signed::ALL,
            quantized::ALL,
            nudged::ALL,
            split::ALL,
        ]
        .concat()
    });
    &ALL
}

/// The built-in expansions, and then the user's that the settings allow.
pub(super) fn expansions_under<'a>(settings: &Settings<'a>) -> Vec<Expansion<'a>> {
    let own = by_rule::expansions(settings.rules).filter(|own| settings.allows(own.name, Exactness::Exact));
    expansions().iter().copied().chain(own).collect()
}
