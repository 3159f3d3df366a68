//! Arithmetic, comparison and logic. `None` is unknown.

use std::cmp::Ordering;

use crate::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Remainder,
    Power,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    In,
    NotIn,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
}

impl Arithmetic {
    pub fn spelled(text: &str) -> Option<Arithmetic> {
        Some(match text {
            "+" => Arithmetic::Add,
            "-" => Arithmetic::Subtract,
            "*" => Arithmetic::Multiply,
            "/" => Arithmetic::Divide,
            "//" => Arithmetic::FloorDivide,
            "%" => Arithmetic::Remainder,
            "**" => Arithmetic::Power,
            _ => return None,
        })
    }

    pub fn precedence(self) -> u8 {
        match self {
            Arithmetic::Add | Arithmetic::Subtract => 0,
            Arithmetic::Power => 2,
            _ => 1,
        }
    }

    pub fn apply(self, a: &Value, b: &Value) -> Option<Value> {
        if let Some((a, b)) = a.items().zip(b.items()) {
            return Some(a.iter().chain(b).cloned().collect());
        }
        match (self, a.dim().zip(b.dim())) {
            (Arithmetic::Add, Some((a, b))) => Some((a + b).into()),
            (Arithmetic::Subtract, Some((a, b))) => Some((a - b).into()),
            (Arithmetic::Multiply, Some((a, b))) => Some((a * b).into()),
            (Arithmetic::FloorDivide, Some((a, b))) => Some(a.floor_div(b.fixed()?).into()),
            (Arithmetic::Remainder, Some((a, b))) => Some((a.clone() - a.floor_div(b.fixed()?) * b).into()),
            _ => Some(self.on_floats(a.number()?, b.number()?)).filter(|result| !result.is_nan()).map(Value::Float),
        }
    }

    fn on_floats(self, a: f64, b: f64) -> f64 {
        match self {
            Arithmetic::Add => a + b,
            Arithmetic::Subtract => a - b,
            Arithmetic::Multiply => a * b,
            Arithmetic::Divide | Arithmetic::FloorDivide if b == 0.0 => f64::NAN,
            Arithmetic::Divide => a / b,
            Arithmetic::FloorDivide => (a / b).floor(),
            Arithmetic::Remainder => a - (a / b).floor() * b,
            Arithmetic::Power => a.powf(b),
        }
    }
}

impl Comparison {
    pub fn spelled(text: &str) -> Option<Comparison> {
        Some(match text {
            "==" => Comparison::Equal,
            "!=" => Comparison::NotEqual,
            "in" => Comparison::In,
            "not" => Comparison::NotIn,
            "<" => Comparison::Less,
            "<=" => Comparison::LessEqual,
            ">" => Comparison::Greater,
            ">=" => Comparison::GreaterEqual,
            _ => return None,
        })
    }

    pub fn apply(self, a: &Value, b: &Value) -> Option<bool> {
        match self {
            Comparison::Equal => equal(a, b),
            Comparison::NotEqual => Some(!equal(a, b)?),
            Comparison::In => any(b.items()?.iter().map(|item| equal(a, item))),
            Comparison::NotIn => Some(!Comparison::In.apply(a, b)?),
            Comparison::Less => order(a, b).map(Ordering::is_lt),
            Comparison::LessEqual => order(a, b).map(Ordering::is_le),
            Comparison::Greater => order(a, b).map(Ordering::is_gt),
            Comparison::GreaterEqual => order(a, b).map(Ordering::is_ge),
        }
    }
}

pub(crate) fn order(a: &Value, b: &Value) -> Option<Ordering> {
    match (a, b) {
        (Value::Int(a), Value::Int(b)) => Some(a.cmp(b)),
        (Value::Symbolic(_), _) | (_, Value::Symbolic(_)) => Some((a.dim()? - b.dim()?).fixed()?.cmp(&0)),
        _ => a.number()?.partial_cmp(&b.number()?),
    }
}

fn equal(a: &Value, b: &Value) -> Option<bool> {
    match (a, b) {
        (Value::Unknown, _) | (_, Value::Unknown) => None,
        (Value::List(a), Value::List(b)) if a.len() == b.len() => all(a.iter().zip(&**b).map(|(a, b)| equal(a, b))),
        (Value::Int(_) | Value::Float(_) | Value::Symbolic(_), _) => order(a, b).map(Ordering::is_eq),
        _ => Some(a == b),
    }
}

/// One truth settles it, even after an unknown.
pub(crate) fn any(truths: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(false);
    for truth in truths {
        match truth {
            Some(true) => return truth,
            Some(false) => {}
            None => result = None,
        }
    }
    result
}

pub(crate) fn all(truths: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    Some(!any(truths.into_iter().map(|truth| Some(!truth?)))?)
}
