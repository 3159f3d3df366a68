//! Op versions. Each stands for a feature that kernels gained in some release, and runtimes refuse unknown ones.

use inseam_ir::{DType, Graph, Node, TensorType};

pub const FLOAT8: &[DType] = &[DType::F8E4M3, DType::F8E5M2];

pub struct Versions {
    since: &'static str,
    pub later: Vec<Version>,
}

pub struct Version {
    number: u32,
    release: &'static str,
    applies: Box<dyn Fn(&Usage<'_>) -> bool + Send + Sync>,
}

/// A node whose version is wanted.
pub struct Usage<'a> {
    pub graph: &'a Graph,
    pub node: &'a Node,
}

pub fn when(
    number: u32,
    release: &'static str,
    applies: impl Fn(&Usage<'_>) -> bool + Send + Sync + 'static,
) -> Version {
    Version { number, release, applies: Box::new(applies) }
}

/// A version that applies when the first operand has one of these types.
pub fn typed(number: u32, release: &'static str, dtypes: &'static [DType]) -> Version {
    when(number, release, |usage| usage.is(0, dtypes))
}

/// A version that files may have, but that no node needs.
pub fn unused(number: u32, release: &'static str) -> Version {
    when(number, release, |_| false)
}

/// Missing parts are zero.
pub fn parse_release(text: &str) -> [u32; 3] {
    let mut parts = text.split('.').map(|part| part.parse().unwrap_or(0));
    [(); 3].map(|()| parts.next().unwrap_or(0))
}

impl Versions {
    pub fn since(since: &'static str) -> Versions {
        Versions { since, later: Vec::new() }
    }

    pub fn required(&self, usage: &Usage<'_>) -> u32 {
        self.later.iter().find(|version| (version.applies)(usage)).map_or(1, |version| version.number)
    }

    pub fn latest(&self) -> u32 {
        self.later.iter().map(|version| version.number).max().unwrap_or(1)
    }

    pub fn release(&self, number: u32) -> Option<[u32; 3]> {
        let later = || self.later.iter().find(|version| version.number == number).map(|version| version.release);
        (number == 1).then_some(self.since).or_else(later).filter(|release| !release.is_empty()).map(parse_release)
    }
}

impl Usage<'_> {
    pub fn operand(&self, position: usize) -> Option<&TensorType> {
        Some(&self.graph[(*self.node.operands().get(position)?)?].ty)
    }

    pub fn result(&self, position: usize) -> Option<&TensorType> {
        Some(&self.graph[*self.node.outputs.get(position)?].ty)
    }

    pub fn is(&self, position: usize, dtypes: &[DType]) -> bool {
        self.operand(position).is_some_and(|ty| dtypes.contains(&ty.dtype()))
    }

    pub fn gives(&self, dtypes: &[DType]) -> bool {
        self.result(0).is_some_and(|ty| dtypes.contains(&ty.dtype()))
    }

    /// The first operand or the result has one of these types.
    pub fn touches(&self, dtypes: &[DType]) -> bool {
        self.is(0, dtypes) || self.gives(dtypes)
    }

    /// The first operand and the result are `data`, and the second operand is `weights`.
    pub fn weighs(&self, data: DType, weights: DType) -> bool {
        self.is(0, &[data]) && self.is(1, &[weights]) && self.gives(&[data])
    }

    pub fn rank(&self, position: usize) -> usize {
        self.operand(position).map_or(0, TensorType::rank)
    }

    pub fn is_quantized(&self, position: usize) -> bool {
        self.operand(position).is_some_and(|ty| ty.element.is_quantized())
    }

    /// The operand has a scale for each position along the axis, even if that is only one.
    pub fn has_scales_along(&self, position: usize, axis: usize) -> bool {
        let scales =
            self.operand(position).and_then(|ty| Some((ty.element.quantization.as_ref()?, ty.dims().get(axis)?)));
        scales.is_some_and(|(quantization, length)| length.is(quantization.scales.len() as i64))
    }

    pub fn broadcasts_over_rank_4(&self) -> bool {
        self.operand(0).map(TensorType::dims) != self.operand(1).map(TensorType::dims)
            && self.rank(0).max(self.rank(1)) > 4
    }
}
