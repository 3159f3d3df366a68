//! Gives each term its type, or says what is wrong with it.

use inseam_ir::{Name, did_you_mean};

use crate::operators::{Arithmetic, Comparison};
use crate::syntax::{Term, TermKind};
use crate::{Error, Scope, Type, Value};

const ANY_LIST: Type = Type::list(Type::Any);

pub(crate) fn check(term: &Term, scope: &Scope, expected: &Type) -> Result<Type, Error> {
    Checker { scope, locals: Vec::new() }.expect(term, *expected)
}

struct Checker<'a> {
    scope: &'a Scope,
    locals: Vec<(Name, Type)>,
}

impl Checker<'_> {
    fn expect(&mut self, term: &Term, expected: Type) -> Result<Type, Error> {
        let found = self.infer(term)?;
        self.fit(term, found, expected)
    }

    fn fit(&self, term: &Term, found: Type, expected: Type) -> Result<Type, Error> {
        let ty = found.unified(expected).ok_or_else(|| {
            let quoted_type = (expected.innermost(), found.innermost()) == (Type::Element, Type::Str);
            let hint = if quoted_type { "; element types are written without quotes" } else { "" };
            Error::new(term.span.clone(), format!("expected {expected}, found {found}{hint}"))
        })?;
        if ty.innermost() == Type::Op {
            self.check_op_names(term)?;
        }
        Ok(ty)
    }

    fn check_op_names(&self, term: &Term) -> Result<(), Error> {
        let ops = &self.scope.ops;
        match &term.kind {
            TermKind::Literal(Value::Str(name), _) if !ops.is_empty() && !name.is_empty() && !ops.contains(name) => {
                let hint = did_you_mean(name, ops.iter().map(|op| &**op));
                Err(Error::new(term.span.clone(), format!("unknown op `{name}`{hint}")))
            }
            TermKind::List => term.parts.iter().try_for_each(|part| self.check_op_names(part)),
            _ => Ok(()),
        }
    }

    fn expect_all(&mut self, terms: &[Term], expected: Type) -> Result<Type, Error> {
        terms.iter().try_fold(expected, |ty, term| self.expect(term, ty))
    }

    fn infer(&mut self, term: &Term) -> Result<Type, Error> {
        let parts = &term.parts;
        match &term.kind {
            TermKind::Literal(_, ty) => Ok(*ty),
            TermKind::Variable(name) => self.variable(term, name),
            TermKind::List => self.expect_all(parts, Type::Any).map(Type::list),
            TermKind::Comprehension(name) => {
                let walk = parts.get(3);
                let item = self.expect(&parts[0], walk.map_or(ANY_LIST, |_| Type::list(Type::Tensor)))?.item();
                self.locals.push((name.clone(), item));
                walk.map(|walk| self.expect(walk, Type::Bool)).transpose()?;
                self.expect(&parts[1], Type::Bool)?;
                let result = self.infer(&parts[2]);
                self.locals.pop();
                result.map(Type::list)
            }
            TermKind::Index | TermKind::Slice => {
                let list = self.expect(&parts[0], ANY_LIST)?;
                self.expect_all(&parts[1..], Type::Number)?;
                Ok(if parts.len() == 2 { list.item() } else { list })
            }
            TermKind::Call(function) => {
                self.arguments(term, function.name, function.parameters).map(|()| function.result)
            }
            TermKind::Defined(definition) => {
                self.arguments(term, &definition.name, &definition.parameters).map(|()| *definition.body.ty())
            }
            TermKind::Arithmetic(operator) => {
                let left = self.infer(&parts[0])?;
                let joins_lists = *operator == Arithmetic::Add && left != left.innermost();
                let ty = if joins_lists { left } else { self.fit(&parts[0], left, Type::Number)? };
                self.expect(&parts[1], ty)
            }
            TermKind::Chain(comparisons) => self.chain(comparisons, parts).map(|()| Type::Bool),
            TermKind::Not | TermKind::And | TermKind::Or => self.expect_all(parts, Type::Bool),
            TermKind::If => self.expect(&parts[0], Type::Bool).and_then(|_| self.expect_all(&parts[1..], Type::Any)),
        }
    }

    fn variable(&self, term: &Term, name: &Name) -> Result<Type, Error> {
        let local = self.locals.iter().rfind(|(local, _)| local == name).map(|(_, ty)| *ty);
        local.or(self.scope.type_of(name)).ok_or_else(|| {
            let known = self.scope.variables.keys().chain(self.scope.definitions.keys()).map(|name| &**name);
            let hint = did_you_mean(name, known.chain(inseam_ir::DType::ALL.iter().map(|dtype| dtype.name())));
            Error::new(term.span.clone(), format!("unknown name `{name}`{hint}"))
        })
    }

    fn arguments<N>(&mut self, call: &Term, name: &str, parameters: &[(N, Type)]) -> Result<(), Error> {
        if call.parts.len() != parameters.len() {
            let types: Vec<String> = parameters.iter().map(|(_, ty)| ty.to_string()).collect();
            let message = format!("`{name}` takes ({}), but is given {}", types.join(", "), call.parts.len());
            return Err(Error::new(call.span.clone(), message));
        }
        call.parts.iter().zip(parameters).try_for_each(|(argument, (_, ty))| self.expect(argument, *ty).map(drop))
    }

    fn chain(&mut self, comparisons: &[Comparison], parts: &[Term]) -> Result<(), Error> {
        let types = parts.iter().map(|part| self.infer(part)).collect::<Result<Vec<_>, _>>()?;
        for (i, comparison) in comparisons.iter().enumerate() {
            let (left, right) = (types[i], types[i + 1]);
            let common = match comparison {
                Comparison::Equal | Comparison::NotEqual => self.fit(&parts[i + 1], right, left)?,
                Comparison::In | Comparison::NotIn => self.fit(&parts[i + 1], right, Type::list(left))?.item(),
                _ => self.fit(&parts[i + 1], right, Type::Number)?,
            };
            self.fit(&parts[i], left, common)?;
        }
        Ok(())
    }
}
