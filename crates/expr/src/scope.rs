use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use inseam_ir::{Attrs, Name};

use crate::Type;
use crate::syntax::Definition;

/// The names that an expression may use.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub(crate) variables: BTreeMap<Name, Type>,
    pub(crate) definitions: BTreeMap<Name, Arc<Definition>>,
    pub(crate) ops: Arc<BTreeSet<Name>>,
}

impl Scope {
    /// Has `inputs`, `outputs`, `op` and these attributes, to which [`crate::Value::of_node`] gives values.
    pub fn for_node(attrs: &Attrs) -> Scope {
        let mut scope = Scope::default();
        scope.declare_node("", attrs);
        scope
    }

    /// Declares the names of [`Scope::for_node`], each after `prefix`.
    pub fn declare_node(&mut self, prefix: &str, attrs: &Attrs) {
        let tensors = Type::list(Type::Tensor);
        let attrs = attrs.iter().map(|(name, default)| (&**name, Type::of_attr(default)));
        for (name, ty) in attrs.chain([("inputs", tensors), ("outputs", tensors), ("op", Type::Op)]) {
            self.declare(format!("{prefix}{name}"), ty);
        }
    }

    pub fn declare(&mut self, name: impl Into<Name>, ty: Type) {
        self.variables.insert(name.into(), ty);
    }

    pub fn type_of(&self, variable: &str) -> Option<Type> {
        self.variables.get(variable).copied()
    }

    /// Whether a call of this name is that of a function or a definition.
    pub fn has_function(&self, name: &str) -> bool {
        self.definitions.contains_key(name) || crate::FUNCTIONS.iter().any(|function| function.name == name)
    }

    /// From now on, a string that is compared with an op must be one of these.
    pub fn set_ops<'a>(&mut self, ops: impl IntoIterator<Item = &'a str>) {
        self.ops = Arc::new(ops.into_iter().map(Name::from).collect());
    }
}
