use std::fmt;
use std::sync::Arc;

use crate::Name;

/// An op in the file that the user gave.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Origin {
    pub graph: u32,
    /// The op's position in that graph.
    pub index: u32,
    pub op: Name,
    /// The op's name, or that of its first result.
    pub name: Name,
}

/// Where a node comes from: the user's original ops, and the last rewrite that made it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    origins: Arc<[Origin]>,
    rewrite: Option<Name>,
}

/// Keeps long chains of rewrites from taking quadratic space.
const MAX_ORIGINS: usize = 16;

impl Location {
    pub fn original(origin: Origin) -> Location {
        Location { origins: Arc::new([origin]), rewrite: None }
    }

    /// The location of what `rewrite` made from ops at `sources`.
    pub fn derived<'a>(rewrite: Name, sources: impl IntoIterator<Item = &'a Location>) -> Location {
        let mut origins: Vec<&Origin> = sources.into_iter().flat_map(Location::origins).collect();
        origins.sort();
        origins.dedup();
        Location { origins: origins.into_iter().take(MAX_ORIGINS).cloned().collect(), rewrite: Some(rewrite) }
    }

    /// The first few original ops, in file order.
    pub fn origins(&self) -> &[Origin] {
        &self.origins
    }

    pub fn rewrite(&self) -> Option<&Name> {
        self.rewrite.as_ref()
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} #{}", self.op, self.index)?;
        if self.graph > 0 {
            write!(f, " of subgraph {}", self.graph)?;
        }
        Ok(())
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.origins {
            [] => f.write_str("a new op"),
            [only] => write!(f, "{only}"),
            [first, ..] => write!(f, "{first} and others"),
        }
    }
}
