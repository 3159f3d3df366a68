//! The ways to write a core op in terms of others. None knows of a target or a format: the search tries them all.

mod arithmetic;
mod declined;
mod expander;
mod functions;
mod indexing;
mod isolated;
mod matmul;
mod movement;
mod narrow;
mod quantized;
mod rank;
mod reduce;
mod split;
mod tables;
#[cfg(test)]
mod tests;
mod window;

use std::sync::LazyLock;

pub(super) use self::declined::{Built, Declined};
pub(super) use self::expander::Limits;
pub(super) use self::indexing::FLATTEN_GATHER;
pub(super) use self::isolated::IsolatedOp;
pub(super) use self::tables::{TABLE_FORMS, with_table};

/// What every file of expansions uses.
mod prelude {
    pub(super) use super::declined::Declined::OtherOp;
    pub(super) use super::declined::{Built, OrDecline, is_for, needs};
    pub(super) use super::expander::{Expander, aligned, count, resized};
}

#[derive(Clone, Copy)]
pub(crate) struct Expansion {
    pub name: &'static str,
    /// The built-in rewrite under which users know it.
    pub mechanism: &'static str,
    pub shapes: Shapes,
    /// `build` is tried with each `cx.variant` below this.
    pub variants: usize,
    /// Appends the expansion and returns its result, or says why not. It checks the op before it allocates.
    pub build: fn(&mut expander::Expander<'_>) -> Built,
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
        pub(super) const ALL: &[super::Expansion] = &[$($(super::Expansion {
            name: stringify!($build),
            mechanism: crate::legalize::$mechanism,
            shapes: super::Shapes::$shapes,
            variants: 1 $(- 1 + $variants)?,
            build: $build,
        },)+)+];
    };
}
use table;

/// Among equally good results, the earlier expansion wins.
pub(super) fn expansions() -> &'static [Expansion] {
    static ALL: LazyLock<Vec<Expansion>> = LazyLock::new(|| {
        [
            rank::ALL,
            movement::ALL,
            indexing::ALL,
            narrow::ALL,
            arithmetic::ALL,
            functions::ALL,
            reduce::ALL,
            matmul::ALL,
            window::ALL,
            quantized::ALL,
            split::ALL,
        ]
        .concat()
    });
    &ALL
}
