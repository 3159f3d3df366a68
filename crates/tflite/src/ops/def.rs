use std::ops::RangeInclusive;

use inseam_ir::{Attrs, Bytes};
use inseam_ops::{Lowering, Request, Result, Selection, Val};

use super::version::{Version, Versions};
use super::{CUSTOM_CODE, CUSTOM_OPTIONS};
use crate::flat::{Field, Kind, Layout, choice};

/// No limit on the number of operands.
pub const MANY: usize = usize::MAX;

pub const ACTIVATION: Field =
    choice("fused_activation_function", &["NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"]);

type Define = dyn Fn(&mut Lowering<'_>) -> Result<Vec<Val>> + Send + Sync;
type Selects = dyn Fn(&Request<'_>) -> Option<Selection> + Send + Sync;

/// All that is known of one op.
pub struct OpDef {
    pub code: i64,
    pub name: &'static str,
    pub operands: RangeInclusive<usize>,
    pub tag: Tag,
    pub layout: Layout,
    /// The attributes: every option but the subgraph indices.
    pub defaults: Attrs,
    /// The options that hold subgraph indices.
    pub regions: &'static [&'static str],
    pub commutative: bool,
    pub has_effects: bool,
    pub versions: Versions,
    pub meaning: Option<Box<Define>>,
    pub selection: Option<Box<Selects>>,
}

/// Which options table an op has, in which of the two unions. Zero is none.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Tag {
    First(u8),
    Second(u8),
}

impl Tag {
    /// The operator's fields for the tag and for the table, and the tag's value.
    pub fn fields(self) -> (&'static str, &'static str, i64) {
        match self {
            Tag::First(tag) => ("builtin_options_type", "builtin_options", tag.into()),
            Tag::Second(tag) => ("builtin_options_2_type", "builtin_options_2", tag.into()),
        }
    }
}

/// A builtin op. `since` is the first release of the runtime that has it, or empty if none does.
pub fn op(code: i64, name: &'static str, operands: RangeInclusive<usize>, since: &'static str) -> OpDef {
    OpDef {
        code,
        name,
        operands,
        tag: Tag::First(0),
        layout: &[],
        defaults: Attrs::new(),
        regions: &[],
        commutative: false,
        has_effects: false,
        versions: Versions::since(since),
        meaning: None,
        selection: None,
    }
}

/// A custom op, whose name starts with `custom.`.
pub fn custom(name: &'static str, operands: RangeInclusive<usize>) -> OpDef {
    OpDef { defaults: Attrs::new().with(CUSTOM_OPTIONS, Bytes::new()), ..op(CUSTOM_CODE, name, operands, "") }
}

impl OpDef {
    pub fn options(self, tag: u8, layout: Layout) -> OpDef {
        self.with_table(Tag::First(tag), layout)
    }

    /// Options in the second union, which newer ops use.
    pub fn options2(self, tag: u8, layout: Layout) -> OpDef {
        self.with_table(Tag::Second(tag), layout)
    }

    /// An options table without fields.
    pub fn tag(self, tag: u8) -> OpDef {
        self.options(tag, &[])
    }

    fn with_table(self, tag: Tag, layout: Layout) -> OpDef {
        let defaults = layout.iter().fold(Attrs::new(), |all, field| all.with(field.name, field.default_value()));
        OpDef { tag, layout, defaults, ..self }
    }

    pub fn regions(mut self, regions: &'static [&'static str]) -> OpDef {
        regions.iter().for_each(|field| drop(self.defaults.remove(field)));
        OpDef { regions, ..self }
    }

    /// One option lists any number of subgraphs.
    pub fn lists_regions(&self) -> bool {
        self.layout.iter().any(|field| self.regions.contains(&field.name) && matches!(field.kind, Kind::Ints(_)))
    }

    pub fn commutative(self) -> OpDef {
        OpDef { commutative: true, ..self }
    }

    pub fn effects(self) -> OpDef {
        OpDef { has_effects: true, ..self }
    }

    /// The later versions. A node needs the first of them that applies to it.
    pub fn versions(mut self, later: impl IntoIterator<Item = Version>) -> OpDef {
        self.versions.later.extend(later);
        self
    }

    /// The meaning of an op with one result.
    pub fn means(self, define: impl Fn(&mut Lowering<'_>) -> Result<Val> + Send + Sync + 'static) -> OpDef {
        self.means_all(move |cx| Ok(vec![define(cx)?]))
    }

    pub fn means_all(self, define: impl Fn(&mut Lowering<'_>) -> Result<Vec<Val>> + Send + Sync + 'static) -> OpDef {
        OpDef { meaning: Some(Box::new(define)), ..self }
    }

    /// How the op stands for a core op, where it can and the runtime has a kernel for that.
    pub fn selects(self, select: impl Fn(&Request<'_>) -> Option<Selection> + Send + Sync + 'static) -> OpDef {
        OpDef { selection: Some(Box::new(select)), ..self }
    }

    /// Narrows the selection to the cases that the op's kernels accept.
    pub fn only(mut self, accepts: impl Fn(&Request<'_>) -> bool + Send + Sync + 'static) -> OpDef {
        let Some(select) = self.selection.take() else { return self };
        self.selects(move |request| select(request).filter(|_| accepts(request)))
    }
}
