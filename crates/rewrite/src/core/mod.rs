//! Between native ops and core ops: lifting a region, cleaning up the program, and selection it again.

mod bytes;
mod canonical;
mod evaluate;
mod folds;
mod layout;
mod lift;
mod select;
#[cfg(test)]
mod tests;
mod tidy;
mod view;

pub(crate) use self::bytes::{fidelity, is_byte, on_every_byte, table_of};
pub(crate) use self::canonical::canonicalize;
pub(crate) use self::evaluate::{evaluate, folding_exactness};
pub(crate) use self::folds::with_constant;
pub(crate) use self::layout::permuted;
pub(crate) use self::lift::{in_dependency_order, lift, liftable_meaning, pure_meaning};
pub(crate) use self::select::{Price, Selector, Unit, add_selection, finish_body, units};
pub(crate) use self::tidy::{Tidier, is_lossless, signed, tidy, tidy_keeping_weights};
pub(crate) use inseam_ops::inverse;
