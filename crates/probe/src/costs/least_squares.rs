//! Least squares with few coefficients, none of them negative.

/// Timings repeat to about this share, so a closer fit is worth nothing.
const NOISE: f64 = 0.03;
/// What a coefficient must gain, in log-likelihood, to be kept.
pub const PENALTY: f64 = 3.0;
const TINY: f64 = 1e-9;

/// A weighted sum of columns.
#[derive(Clone, Debug)]
pub struct Fit {
    /// Each column that is used, with its coefficient.
    pub terms: Vec<(usize, f64)>,
    /// Lower is better. It counts the coefficients too.
    pub score: f64,
}

/// The normal equations, for columns of length 1.
struct Normal {
    products: Vec<Vec<f64>>,
    projections: Vec<f64>,
    lengths: Vec<f64>,
    total: f64,
    rows: usize,
}

/// Each row has a value for every column, and the value to be met.
pub fn fit(rows: &[(&[f64], f64)]) -> Fit {
    let normal = Normal::of(rows);
    let mut best = normal.scored(normal.non_negative());
    loop {
        let without = |dropped: usize| {
            let columns = best.terms.iter().map(|&(column, _)| column).filter(|&column| column != dropped);
            Some(normal.solve(&Vec::from_iter(columns))).filter(|terms| terms.iter().all(|&(_, it)| it > 0.0))
        };
        let smaller = best.terms.iter().filter_map(|&(column, _)| without(column)).map(|terms| normal.scored(terms));
        match smaller.min_by(|a, b| a.score.total_cmp(&b.score)) {
            Some(fit) if fit.score <= best.score => best = fit,
            _ => break,
        }
    }
    best.terms.iter_mut().for_each(|(column, coefficient)| *coefficient /= normal.lengths[*column]);
    best.terms.sort_by_key(|&(column, _)| column);
    best
}

impl Normal {
    fn of(rows: &[(&[f64], f64)]) -> Normal {
        let width = rows.first().map_or(0, |(values, _)| values.len());
        let (mut products, mut projections) = (vec![vec![0.0; width]; width], vec![0.0; width]);
        for (values, goal) in rows {
            for (a, &value) in values.iter().enumerate().filter(|(_, value)| **value != 0.0) {
                projections[a] += value * goal;
                products[a].iter_mut().zip(*values).for_each(|(sum, other)| *sum += value * other);
            }
        }
        let lengths = Vec::from_iter((0..width).map(|a| products[a][a].sqrt().max(f64::MIN_POSITIVE)));
        for (a, row) in products.iter_mut().enumerate() {
            row.iter_mut().zip(&lengths).for_each(|(product, length)| *product = *product / lengths[a] / length);
            projections[a] /= lengths[a];
        }
        let total = rows.iter().map(|(_, goal)| goal * goal).sum();
        Normal { products, projections, lengths, total, rows: rows.len() }
    }

    /// The active-set method of Lawson and Hanson. Of columns that are alike, the first is used.
    fn non_negative(&self) -> Vec<(usize, f64)> {
        let mut terms: Vec<(usize, f64)> = Vec::new();
        for _ in 0..2 * self.lengths.len() {
            let gain =
                |a: usize| self.projections[a] - terms.iter().map(|&(b, it)| self.products[a][b] * it).sum::<f64>();
            let gains = (0..self.lengths.len()).map(|column| (column, gain(column)));
            let steepest = gains.fold((0, 0.0), |best, next| if next.1 > best.1 + TINY { next } else { best });
            if steepest.1 < TINY.sqrt() {
                break;
            }
            terms.push((steepest.0, 0.0));
            loop {
                let goal = self.solve(&Vec::from_iter(terms.iter().map(|&(column, _)| column)));
                let blocked = terms.iter().zip(&goal).filter(|(_, goal)| goal.1 <= 0.0);
                let step =
                    blocked.map(|(now, goal)| now.1 / (now.1 - goal.1).max(f64::MIN_POSITIVE)).fold(1.0, f64::min);
                terms.iter_mut().zip(&goal).for_each(|(now, goal)| now.1 += step * (goal.1 - now.1));
                terms.retain(|&(_, coefficient)| coefficient > TINY);
                if terms.len() == goal.len() {
                    break;
                }
            }
        }
        terms
    }

    /// By elimination, which needs no pivots for these equations once their diagonal is raised a little.
    fn solve(&self, columns: &[usize]) -> Vec<(usize, f64)> {
        let row = |&a: &usize| {
            let products = columns.iter().map(|&b| self.products[a][b] + if a == b { TINY } else { 0.0 });
            Vec::from_iter(products.chain([self.projections[a]]))
        };
        let mut rows = Vec::from_iter(columns.iter().map(row));
        for at in 0..rows.len() {
            let pivot = Vec::from_iter(rows[at].iter().map(|value| value / rows[at][at]));
            for row in &mut rows {
                let factor = row[at];
                row.iter_mut().zip(&pivot).for_each(|(value, pivot)| *value -= factor * pivot);
            }
            rows[at] = pivot;
        }
        columns.iter().zip(rows).map(|(&column, row)| (column, row[columns.len()])).collect()
    }

    fn scored(&self, terms: Vec<(usize, f64)>) -> Fit {
        let explained: f64 = terms.iter().map(|&(column, coefficient)| coefficient * self.projections[column]).sum();
        // With about as many coefficients as rows, a close fit proves nothing.
        let freedom = self.rows as f64 - terms.len() as f64;
        let variance =
            (self.total - explained).max(0.0) / freedom.max(TINY) + NOISE * NOISE * self.rows as f64 / freedom.max(0.5);
        Fit { score: self.rows as f64 * variance.ln() + PENALTY * terms.len() as f64, terms }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fitted(columns: impl Fn(f64) -> Vec<f64>, goal: impl Fn(f64) -> f64) -> Vec<(usize, f64)> {
        let rows = (1..30).map(f64::from).map(|x| Vec::from_iter(columns(x).iter().map(|value| value / goal(x))));
        let rows = Vec::from_iter(rows);
        let terms = fit(&Vec::from_iter(rows.iter().map(|row| (&row[..], 1.0)))).terms;
        terms.into_iter().map(|(column, coefficient)| (column, (coefficient * 1e3).round() / 1e3)).collect()
    }

    #[test]
    fn only_the_columns_that_matter_are_used() {
        let columns = |x: f64| vec![1.0, x, x * x, 3.0 * x * x, x * x * x, 0.0];
        assert_eq!(fitted(columns, |x| 20.0 + 0.5 * x * x), [(0, 20.0), (2, 0.5)]);
    }

    #[test]
    fn no_coefficient_is_negative() {
        assert!(matches!(fitted(|x| vec![1.0, x], |x| 100.0 - x)[..], [(0, 71.0..99.0)]));
    }
}
