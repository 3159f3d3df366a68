use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::{Add, Mul, Sub};
use std::sync::Arc;

use crate::Name;

/// The length of an axis. `==` compares spellings; [`Dim::provably_equals`] compares lengths.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dim {
    Fixed(i64),
    /// Known in terms of named lengths, such as `2*batch + 1`.
    Symbolic(Arc<Polynomial>),
    Unknown,
}

/// Non-zero coefficients by their sorted product of symbols. At least one product is not empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Polynomial(Terms);

type Terms = BTreeMap<Vec<Name>, i64>;

/// Past this, an expression is no longer worth tracking.
const MAX_FACTORS: usize = 32;
const MAX_NAME_BYTES: usize = 1024;

/// The part of a symbol between these two tells it from others, and is not shown.
const HIDE: char = '\u{1}';
const SHOW: char = '\u{2}';
/// Ends the symbol of a length that is at least 1.
const POSITIVE: &str = "\u{1}>0\u{2}";

impl Dim {
    pub fn symbol(name: impl Into<Name>) -> Dim {
        Dim::from_terms([(vec![name.into()], Some(1))])
    }

    /// A length that a file calls `label`. It is shown so, but equals only the length of the same `id`: runtimes do not
    /// hold axes of one name to one length.
    pub fn labelled(label: &str, id: impl fmt::Display) -> Dim {
        Dim::symbol(format!("{}{HIDE}{id}{SHOW}", label.replace([HIDE, SHOW], "")))
    }

    /// What the file calls a [labelled](Dim::labelled) length.
    pub fn label(&self) -> Option<&str> {
        let (label, id) = self.as_free_symbol()?.strip_suffix(SHOW)?.split_once(HIDE)?;
        (!id.contains(HIDE) && !id.starts_with('>')).then_some(label)
    }

    /// Whether both are dynamic and are shown alike, which suggests equal lengths but does not prove them.
    pub fn has_same_label(&self, other: &Dim) -> bool {
        matches!((self, other), (Dim::Symbolic(_), Dim::Symbolic(_))) && self.to_string() == other.to_string()
    }

    /// The symbol of this name, known to be at least 1.
    pub fn positive(symbol: &str) -> Dim {
        Dim::symbol(format!("{}{POSITIVE}", symbol.trim_end_matches(POSITIVE)))
    }

    /// Whether this is provably at least 1.
    pub fn is_never_zero(&self) -> bool {
        let Dim::Symbolic(polynomial) = self else { return self.fixed().is_some_and(|length| length > 0) };
        let is_positive = |symbol: &Name| members(symbol).into_iter().all(is_marked_positive);
        self.is_never_negative() && polynomial.0.keys().any(|product| product.iter().all(is_positive))
    }

    /// The symbol that this is, unless that is computed from others.
    pub fn as_free_symbol(&self) -> Option<&Name> {
        if let Some((1, [symbol])) = self.as_term() { Some(symbol).filter(|symbol| is_free(symbol)) } else { None }
    }

    /// Free symbols of which none is zero unless this is.
    pub fn factors(&self) -> impl Iterator<Item = Name> {
        let symbols = self.as_term().into_iter().flat_map(|(_, symbols)| symbols);
        symbols.flat_map(|symbol| members(symbol)).filter(|member| is_free(member)).map(Name::from)
    }

    pub fn fixed(&self) -> Option<i64> {
        match self {
            Dim::Fixed(length) => Some(*length),
            _ => None,
        }
    }

    pub fn is(&self, length: i64) -> bool {
        self.fixed() == Some(length)
    }

    pub fn provably_equals(&self, other: &Dim) -> bool {
        self == other && *self != Dim::Unknown
    }

    pub fn may_equal(&self, other: &Dim) -> bool {
        self.fixed().zip(other.fixed()).is_none_or(|(a, b)| a == b)
    }

    /// Whether this is provably at least zero, as each length is.
    pub fn is_never_negative(&self) -> bool {
        // The symbol for a quotient spells its dividend out, and one with a negative term may itself be negative.
        let is_length = |symbol: &Name| !(symbol.starts_with('(') && symbol.contains('-'));
        let counts = |(product, coefficient): (&Vec<Name>, &i64)| *coefficient >= 0 && product.iter().all(is_length);
        let Dim::Symbolic(polynomial) = self else { return self.fixed().is_some_and(|length| length >= 0) };
        polynomial.0.iter().all(counts)
    }

    /// Of two descriptions of one length, the one that says more.
    pub fn refined_by(&self, other: &Dim) -> Dim {
        match (self, other) {
            (Dim::Unknown, _) | (Dim::Symbolic(_), Dim::Fixed(_)) => other.clone(),
            _ => self.clone(),
        }
    }

    /// The length if every symbol stands for `length`. `None` if it is unknown or overflows.
    pub fn with_all_symbols(&self, length: i64) -> Option<i64> {
        let Dim::Symbolic(polynomial) = self else { return self.fixed() };
        polynomial.0.iter().try_fold(0i64, |sum, (product, coefficient)| {
            sum.checked_add(length.checked_pow(product.len() as u32)?.checked_mul(*coefficient)?)
        })
    }

    pub fn product<'a>(dims: impl IntoIterator<Item = &'a Dim>) -> Dim {
        dims.into_iter().fold(Dim::Fixed(1), |product, dim| product * dim.clone())
    }

    /// The quotient, if `divisor` is a single term that provably divides this.
    pub fn exact_div(&self, divisor: &Dim) -> Option<Dim> {
        if let (Dim::Fixed(length), Dim::Fixed(divisor)) = (self, divisor) {
            return (length.checked_rem(*divisor)? == 0).then(|| Dim::Fixed(length / divisor));
        }
        let divisor = divisor.terms().filter(|terms| terms.len() == 1)?;
        let (symbols, &coefficient) = divisor.first_key_value()?;
        let mut quotient = Vec::new();
        for (mut product, factor) in self.terms()? {
            for symbol in symbols {
                product.remove(product.iter().position(|other| other == symbol)?);
            }
            if factor.checked_rem(coefficient)? != 0 {
                return None;
            }
            quotient.push((product, factor.checked_div(coefficient)));
        }
        Some(Dim::from_terms(quotient))
    }

    /// Rounds down. A quotient that is no polynomial becomes a symbol named after it, so equal quotients stay equal.
    pub fn floor_div(&self, divisor: i64) -> Dim {
        match self {
            _ if divisor <= 0 => Dim::Unknown,
            Dim::Fixed(length) => Dim::Fixed(length.div_euclid(divisor)),
            Dim::Unknown => Dim::Unknown,
            Dim::Symbolic(polynomial) => {
                let remainder = polynomial.0.get(&Vec::new()).map_or(0, |constant| constant.rem_euclid(divisor));
                let rounded = self.clone() - remainder;
                rounded
                    .exact_div(&Dim::Fixed(divisor))
                    .unwrap_or_else(|| Dim::derived(format!("(({})/{divisor})", self.key())))
            }
        }
    }

    pub fn ceil_div(&self, divisor: i64) -> Dim {
        (self.clone() + divisor.saturating_sub(1)).floor_div(divisor)
    }

    /// The length to which two dynamic ones broadcast. It is named after the set of all that went into it, so
    /// broadcasting it against one of those again changes nothing.
    pub fn broadcast(&self, other: &Dim) -> Dim {
        let (Dim::Symbolic(_), Dim::Symbolic(_)) = (self, other) else { return Dim::Unknown };
        let names = [self, other].map(Dim::key);
        match Vec::from_iter(names.iter().flat_map(|name| members(name)).collect::<BTreeSet<_>>())[..] {
            [_] => self.clone(),
            ref all => Dim::derived(format!("{{{}}}", all.join("|"))),
        }
    }

    /// A length that depends on nothing but the arguments, in a way that is not followed further.
    pub fn function(name: &str, arguments: &[&Dim]) -> Dim {
        if arguments.iter().all(|argument| argument.fixed().is_some()) || arguments.contains(&&Dim::Unknown) {
            return Dim::Unknown;
        }
        Dim::derived(format!("{name}{{{}}}", Vec::from_iter(arguments.iter().map(|dim| dim.key())).join(",")))
    }

    /// The symbols that occur in it, with repeats.
    pub fn symbols(&self) -> impl Iterator<Item = &Name> {
        let polynomial = if let Dim::Symbolic(polynomial) = self { Some(&polynomial.0) } else { None };
        polynomial.into_iter().flat_map(Terms::keys).flatten()
    }

    /// The coefficient and the symbols of a dynamic length that is a single term.
    pub fn as_term(&self) -> Option<(i64, &[Name])> {
        let Dim::Symbolic(polynomial) = self else { return None };
        let (symbols, coefficient) = polynomial.0.first_key_value().filter(|_| polynomial.0.len() == 1)?;
        Some((*coefficient, symbols))
    }

    /// The coefficient and the symbols of each term of a dynamic length.
    pub fn summands(&self) -> impl Iterator<Item = (i64, &[Name])> {
        let polynomial = if let Dim::Symbolic(polynomial) = self { Some(&polynomial.0) } else { None };
        polynomial.into_iter().flatten().map(|(symbols, coefficient)| (*coefficient, &symbols[..]))
    }

    /// The whole numbers `(a, b)` for which this is `a × other + b`, where both are dynamic.
    pub fn as_line_in(&self, other: &Dim) -> Option<(i64, i64)> {
        let (Dim::Symbolic(own), Dim::Symbolic(theirs)) = (self, other) else { return None };
        let (product, coefficient) = theirs.0.last_key_value()?;
        let slope = own.0.get(product)?.checked_div(*coefficient)?;
        Some((slope, (self.clone() - other.clone() * slope).fixed()?))
    }

    /// A symbol whose name says how it is computed.
    fn derived(name: String) -> Dim {
        if name.len() > MAX_NAME_BYTES { Dim::Unknown } else { Dim::symbol(name) }
    }

    /// The length as text that no other length has.
    fn key(&self) -> String {
        match self {
            Dim::Fixed(length) => length.to_string(),
            Dim::Unknown => "?".into(),
            Dim::Symbolic(polynomial) => {
                let terms = polynomial.0.iter().rev().map(|(product, coefficient)| match coefficient {
                    _ if product.is_empty() => coefficient.to_string(),
                    1 => product.join("*"),
                    _ => format!("{coefficient}*{}", product.join("*")),
                });
                terms.collect::<Vec<_>>().join(" + ")
            }
        }
    }

    fn terms(&self) -> Option<Terms> {
        match self {
            Dim::Fixed(0) => Some(Terms::new()),
            Dim::Fixed(length) => Some(Terms::from([(Vec::new(), *length)])),
            Dim::Symbolic(polynomial) => Some(polynomial.0.clone()),
            Dim::Unknown => None,
        }
    }

    /// Sums the terms. A coefficient of `None` has overflowed.
    fn from_terms(terms: impl IntoIterator<Item = (Vec<Name>, Option<i64>)>) -> Dim {
        let mut sum = Terms::new();
        for (product, coefficient) in terms {
            let total = sum.entry(product).or_insert(0);
            match coefficient.and_then(|coefficient| total.checked_add(coefficient)) {
                Some(next) => *total = next,
                None => return Dim::Unknown,
            }
        }
        sum.retain(|_, coefficient| *coefficient != 0);
        match sum.keys().map(Vec::len).sum() {
            0 => Dim::Fixed(sum.values().sum()),
            1..=MAX_FACTORS => Dim::Symbolic(Arc::new(Polynomial(sum))),
            _ => Dim::Unknown,
        }
    }
}

/// Whether the text is one symbol, and no formula.
fn is_free(text: &str) -> bool {
    !text.contains(['(', '{', '*', '+'])
}

fn is_marked_positive(text: &str) -> bool {
    is_free(text) && text.ends_with(POSITIVE)
}

/// The lengths in `{a|b|…}`, or else the name itself.
fn members(name: &str) -> Vec<&str> {
    let Some(list) = name.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) else { return vec![name] };
    let (mut depth, mut is_one_set) = (0, true);
    let parts = Vec::from_iter(list.split(|letter| {
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        is_one_set &= depth >= 0;
        letter == '|' && depth == 0
    }));
    if is_one_set { parts } else { vec![name] }
}

impl From<i64> for Dim {
    fn from(length: i64) -> Dim {
        Dim::Fixed(length)
    }
}

impl From<usize> for Dim {
    fn from(length: usize) -> Dim {
        i64::try_from(length).map_or(Dim::Unknown, Dim::Fixed)
    }
}

impl From<i32> for Dim {
    fn from(length: i32) -> Dim {
        Dim::Fixed(length.into())
    }
}

impl<T: Into<Dim>> Add<T> for Dim {
    type Output = Dim;

    fn add(self, other: T) -> Dim {
        let other = other.into();
        if let (Dim::Fixed(a), Dim::Fixed(b)) = (&self, &other) {
            return a.checked_add(*b).map_or(Dim::Unknown, Dim::Fixed);
        }
        if self.is(0) || other.is(0) {
            return if self.is(0) { other } else { self };
        }
        let Some((a, b)) = self.terms().zip(other.terms()) else { return Dim::Unknown };
        Dim::from_terms(a.into_iter().chain(b).map(|(product, coefficient)| (product, Some(coefficient))))
    }
}

impl<T: Into<Dim>> Sub<T> for Dim {
    type Output = Dim;

    fn sub(self, other: T) -> Dim {
        self.add(other.into().mul(-1))
    }
}

impl<T: Into<Dim>> Mul<T> for Dim {
    type Output = Dim;

    fn mul(self, other: T) -> Dim {
        let other = other.into();
        if let (Dim::Fixed(a), Dim::Fixed(b)) = (&self, &other) {
            return a.checked_mul(*b).map_or(Dim::Unknown, Dim::Fixed);
        }
        if self.is(1) || other.is(1) {
            return if self.is(1) { other } else { self };
        }
        let Some((a, b)) = self.terms().zip(other.terms()) else { return Dim::Unknown };
        Dim::from_terms(a.iter().flat_map(|(left, x)| {
            b.iter().map(move |(right, y)| {
                let mut product = [left.as_slice(), right].concat();
                product.sort();
                (product, x.checked_mul(*y))
            })
        }))
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.key().split([HIDE, SHOW]).step_by(2).try_for_each(|shown| f.write_str(shown))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbolic_arithmetic_is_canonical() {
        let (batch, time) = (Dim::symbol("batch"), Dim::symbol("time"));
        let rows = batch.clone() * time.clone() * 6;
        assert_eq!(rows, time.clone() * 2 * (batch.clone() * 3));
        assert_eq!(rows.exact_div(&(batch.clone() * 3)), Some(time.clone() * 2));
        assert_eq!(rows.exact_div(&Dim::Fixed(4)), None);
        assert_eq!((rows.clone() + 1).with_all_symbols(3), Some(55));
        assert_eq!(time.clone() + 3 - time.clone(), Dim::Fixed(3));
        assert_eq!((time.clone() * 4 + 3).floor_div(2), time.clone() * 2 + 1);
        assert!(time.ceil_div(2).provably_equals(&(time + 1).floor_div(2)));
    }

    #[test]
    fn broadcasting_names_a_set() {
        let [a, b, c] = ["a", "b", "c"].map(Dim::symbol);
        let both = a.broadcast(&b);
        assert!(!both.provably_equals(&a) && both.provably_equals(&b.broadcast(&a).broadcast(&b)));
        assert_eq!(both.broadcast(&c), c.broadcast(&b).broadcast(&a));
        let product = both.clone() * b.broadcast(&c);
        assert_eq!(product.broadcast(&a).broadcast(&product).to_string(), "{a|{a|b}*{b|c}}");
        assert_eq!(a.broadcast(&Dim::Unknown), Dim::Unknown);
    }

    #[test]
    fn equal_labels_prove_nothing() {
        let [a, b] = [0, 1].map(|id| Dim::labelled("n", id));
        assert!(a.has_same_label(&b) && !a.provably_equals(&b) && !a.floor_div(2).provably_equals(&b.floor_div(2)));
        assert_eq!((a.to_string(), a.broadcast(&b).to_string()), ("n".into(), "{n|n}".into()));
    }

    #[test]
    fn a_length_may_be_zero_unless_it_is_marked() {
        let (n, p) = (Dim::symbol("n"), Dim::positive("p"));
        let never = [p.clone() * 2, p.clone() + n.clone(), n.clone() + 1, p.broadcast(&Dim::positive("q"))];
        assert!(never.iter().all(Dim::is_never_zero));
        let maybe = [n.clone(), p.clone() * n.clone(), p.clone() - 1, p.floor_div(2), p.broadcast(&n), Dim::Unknown];
        assert!(!maybe.iter().any(Dim::is_never_zero));
        assert_eq!(Vec::from_iter((n.broadcast(&Dim::symbol("m")) * 3).factors()), ["m".into(), Name::from("n")]);
        assert_eq!((n + 1).factors().count(), 0);
    }

    #[test]
    fn lines_have_whole_coefficients() {
        let n = Dim::symbol("n");
        assert_eq!((n.clone() * 6 - 1).as_line_in(&(n.clone() * 2 + 1)), Some((3, -4)));
        assert_eq!((n.clone() * 3).as_line_in(&(n.clone() * 2)), None);
        assert_eq!((n.clone() * n.clone() + n.clone()).as_line_in(&n), None);
    }

    #[test]
    fn unknown_and_overflowing_lengths_prove_nothing() {
        assert!(!Dim::Unknown.provably_equals(&Dim::Unknown));
        let n = Dim::symbol("n");
        assert!((n.clone() * 2 + 1).is_never_negative() && !Dim::Unknown.is_never_negative());
        assert!(!(n.clone() - 1).is_never_negative() && !(n - 3).floor_div(2).is_never_negative());
        assert_eq!(Dim::Fixed(i64::MAX) * 2, Dim::Unknown);
        assert_eq!(Dim::Fixed(4).exact_div(&Dim::Fixed(0)), None);
    }
}
